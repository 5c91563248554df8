#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/function_ref.h"

namespace numoe::launch {

struct HttpRequest {
  std::string url;
  std::string bearer_token;  ///< Not sent on to another host after a redirect.
  uint64_t first_byte = 0;
};

struct HttpResult {
  long status = 0;
  std::string failure;    ///< Why the transfer broke off or never began; else empty.
  std::string next_page;  ///< From a Link header.
};

/// Passes the body of a successful reply to `take`, from `first_byte` on even if the server sends it all.
HttpResult http_get(const HttpRequest& request, FunctionRef<void(std::span<const std::byte>)> take);

/// Percent-encodes all but the slashes.
std::string escape_url_path(const std::string& path);

}  // namespace numoe::launch
