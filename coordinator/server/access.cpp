#include "coordinator/server/access.h"

#include <openssl/crypto.h>

#include "base/text.h"

namespace numoe::coordinator {
namespace {

/// Any site can point a name of its own at 127.0.0.1, and would then count as the server's own origin.
bool is_local_name(std::string_view authority) {
  const std::string_view name = authority.substr(0, authority.find(':'));
  return name == "localhost" || name.starts_with('[') ||
         name.find_first_not_of("0123456789.") == std::string_view::npos;
}

}  // namespace

void Access::check_origin(Exchange& exchange, bool is_on_loopback) const {
  const std::string origin = exchange.header("Origin");
  if (origin.empty()) return;
  if (std::ranges::count(origins, ascii_lowercase(origin)) + std::ranges::count(origins, "*") != 0) {
    exchange.set_header("Access-Control-Allow-Origin", origin);
    exchange.set_header("Access-Control-Allow-Methods", "GET, POST");
    exchange.set_header("Access-Control-Allow-Headers", exchange.header("Access-Control-Request-Headers"));
    exchange.set_header("Vary", "Origin");
    return;
  }
  const std::string host = exchange.header("Host");
  const bool is_own = origin == "http://" + host || origin == "https://" + host;
  if (!is_own || (is_on_loopback && !is_local_name(host)))
    throw Refusal(kForbidden, "pages from {} may not use this server; allow them with --cors-origins",
                  origin);
}

void Access::check_key(Exchange& exchange) const {
  constexpr std::string_view kScheme = "bearer ";
  std::string bearer = exchange.header("Authorization");
  if (ascii_lowercase(bearer).starts_with(kScheme)) bearer.erase(0, kScheme.size());
  bool is_known = keys.empty();
  for (const std::string& given : {bearer, exchange.header("X-Api-Key")}) {
    for (const std::string& key : keys)
      is_known |= key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0;
  }
  if (is_known) return;
  exchange.set_header("WWW-Authenticate", "Bearer");
  throw Refusal(
      kUnauthorized,
      "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}

}  // namespace numoe::coordinator
