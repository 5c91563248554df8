#pragma once

#include "coordinator/server/http/transaction.h"

namespace numoe::coordinator {

inline constexpr std::string_view kOwnerHeader = "X-Numoe-Owner";

/// Who may use the server.
struct Access {
  std::vector<std::string> keys;       ///< Empty lets everyone in.
  std::vector<std::string> origins;    ///< Other sites whose pages may call it; "*" is all.
  std::vector<std::string> own_names;  ///< Of this host, in lower case.
  bool is_behind_front = false;        ///< That has checked the request, and names its owner.

  /// Adds the headers for an origin that is allowed. Throws a Refusal for any other, and for a request that
  /// reached an open server on loopback under a foreign name.
  void check_site(HttpTransaction& http, bool is_on_loopback) const;
  /// Throws a Refusal unless the request has a key, if one is needed. Each of several keys is an owner.
  [[nodiscard]] Owner check_key(HttpTransaction& http) const;

 private:
  [[nodiscard]] bool is_local_name(std::string_view authority) const;
  [[nodiscard]] bool lists_name(std::string_view authority) const;
};

}  // namespace numoe::coordinator
