#pragma once

#include "coordinator/server/exchange.h"

namespace numoe::coordinator {

/// Who may use the server.
struct Access {
  std::vector<std::string> keys;     ///< Empty lets everyone in.
  std::vector<std::string> origins;  ///< Other sites whose pages may call it; "*" is all.

  /// Adds the headers for an origin that is allowed, and throws a Refusal for any other.
  void check_origin(Exchange& exchange, bool is_on_loopback) const;
  void check_key(Exchange& exchange) const;
};

}  // namespace numoe::coordinator
