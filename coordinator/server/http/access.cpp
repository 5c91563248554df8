#include "coordinator/server/http/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "base/text.h"

namespace numoe::coordinator {
namespace {

std::string name_in(std::string_view authority) {
  std::string name = ascii_lowercase(authority.substr(0, authority.find(':')));
  if (name.ends_with('.')) name.pop_back();
  return name;
}

/// An owner names the folder of a key's saved slots, so it must be stable, and not reveal the key.
Owner owner_of(const std::string& key) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), digest.data());
  uint64_t start = 0;
  for (size_t i = 0; i < sizeof start; ++i) start = start << 8 | digest[i];
  return Owner{start};
}

}  // namespace

// Any site can point a name of its own at 127.0.0.1, and would then count as the server's own origin. Nobody
// can register these.
bool Access::is_local_name(std::string_view authority) const {
  const std::string name = name_in(authority);
  return name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string::npos ||
         name == "localhost" || name.ends_with(".localhost") || name.ends_with(".internal") ||
         std::ranges::count(own_names, name) != 0;
}

bool Access::lists_name(std::string_view authority) const {
  return std::ranges::any_of(origins, [&](std::string_view origin) {
    return origin == "*" || name_in(origin.substr(origin.find("://") + 3)) == name_in(authority);
  });
}

void Access::check_site(HttpTransaction& http, bool is_on_loopback) const {
  const std::string host = http.header("Host");
  const bool has_foreign_name = is_on_loopback && !is_local_name(host) && !lists_name(host);
  // A page that came in that way has no key, so with keys a proxy may pass on any name.
  if (has_foreign_name && keys.empty()) {
    throw Refusal(
        kForbidden,
        "this server does not answer to the name '{}'; for a proxy, add its address to --cors-origins, "
        "or set --api-key",
        name_in(host));
  }
  const std::string origin = http.header("Origin");
  if (origin.empty()) return;
  if (std::ranges::count(origins, ascii_lowercase(origin)) + std::ranges::count(origins, "*") != 0) {
    http.set_header("Access-Control-Allow-Origin", origin);
    http.set_header("Access-Control-Allow-Methods", "GET, POST");
    http.set_header("Access-Control-Allow-Headers", http.header("Access-Control-Request-Headers"));
    http.set_header("Vary", "Origin");
    return;
  }
  const bool is_own = origin == "http://" + host || origin == "https://" + host;
  if (!is_own || has_foreign_name)
    throw Refusal(kForbidden, "pages from {} may not use this server; allow them with --cors-origins",
                  origin);
}

Owner Access::check_key(HttpTransaction& http) const {
  constexpr std::string_view kScheme = "bearer ";
  if (is_behind_front) return Owner{std::stoull(http.header(kOwnerHeader))};
  if (keys.empty()) return Owner::kEveryone;
  std::string bearer = http.header("Authorization");
  if (ascii_lowercase(bearer).starts_with(kScheme)) bearer.erase(0, kScheme.size());
  for (const std::string& given : {bearer, http.header("X-Api-Key")}) {
    for (const std::string& key : keys) {
      if (key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0)
        return keys.size() == 1 ? Owner::kEveryone : owner_of(key);
    }
  }
  http.set_header("WWW-Authenticate", "Bearer");
  throw Refusal(
      kUnauthorized,
      "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}

}  // namespace numoe::coordinator
