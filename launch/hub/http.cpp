#include "launch/hub/http.h"

#include <curl/curl.h>

#include <exception>
#include <memory>

#include "base/text.h"

namespace numoe::launch {
namespace {

constexpr long kConnectSeconds = 20;
/// A mirror may be silent for minutes while it fetches a large file itself.
constexpr long kSilentSeconds = 300;
constexpr long kPartialContent = 206;

struct Transfer {
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
  FunctionRef<void(std::span<const std::byte>)> take;
  uint64_t bytes_to_skip;  ///< If the server ignores the range.
  std::string next_page = {};
  std::exception_ptr exception = {};  ///< It must not unwind through libcurl.

  [[nodiscard]] long status() const {
    long code = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }
};

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const size_t skipped = transfer.status() == kPartialContent ? 0 : std::min(transfer.bytes_to_skip, size);
  transfer.bytes_to_skip -= skipped;
  try {
    transfer.take(std::as_bytes(std::span(data, size)).subspan(skipped));
    return size;
  } catch (...) {
    transfer.exception = std::current_exception();
    return 0;
  }
}

size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
  const std::string_view line(data, size);
  const size_t end = line.find(R"(>; rel="next")");
  if (ascii_lowercase(line).starts_with("link:") && end != std::string_view::npos) {
    const size_t start = line.rfind('<', end) + 1;
    static_cast<Transfer*>(context)->next_page = line.substr(start, end - start);
  }
  return size;
}

}  // namespace

HttpResult http_get(const HttpRequest& request, FunctionRef<void(std::span<const std::byte>)> take) {
  Transfer transfer{.take = take, .bytes_to_skip = request.first_byte};
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(transfer.curl.get(), option, value);
  };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_USERAGENT, "numoe");
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, 10L);
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, kSilentSeconds);
  set(CURLOPT_BUFFERSIZE, long{CURL_MAX_READ_SIZE});
  set(CURLOPT_WRITEFUNCTION, on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_HEADERFUNCTION, on_header);
  set(CURLOPT_HEADERDATA, &transfer);
  if (request.first_byte != 0) set(CURLOPT_RANGE, (std::to_string(request.first_byte) + "-").c_str());
  if (!request.bearer_token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  const CURLcode code = curl_easy_perform(transfer.curl.get());
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  return {transfer.status(), code == CURLE_OK ? "" : curl_easy_strerror(code), transfer.next_page};
}

std::string escape_url_path(const std::string& path) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(curl_easy_escape(nullptr, path.c_str(), 0),
                                                            curl_free);
  return replace_all(escaped.get(), "%2F", "/");
}

}  // namespace numoe::launch
