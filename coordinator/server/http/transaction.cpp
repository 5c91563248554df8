#include "coordinator/server/http/transaction.h"

#include <poll.h>
#include <sys/socket.h>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include <charconv>
#include <sstream>

#include "base/socket.h"
#include "base/text.h"

namespace numoe::coordinator {
namespace {

namespace http = boost::beast::http;

constexpr uint32_t kMostHeadBytes = 64 * kKiB;
constexpr double kKeepAliveSeconds = 9;
constexpr std::string_view kEventsType = "text/event-stream; charset=utf-8";

boost::beast::string_view for_beast(std::string_view text) { return {text.data(), text.size()}; }

/// The most memory that any route takes for a body. Punctuation may start a value, also in JSON within a
/// string, or a marker that needs a guard.
size_t memory_for(std::string_view body) {
  constexpr size_t kBytesPerByte = 32;
  constexpr size_t kBytesPerMark = 200;
  size_t bytes = body.size() * kBytesPerByte;
  for (const char mark : std::string_view(",:[{<"))
    bytes += static_cast<size_t>(std::ranges::count(body, mark)) * kBytesPerMark;
  return bytes;
}

[[noreturn]] void refuse_malformed(const boost::beast::error_code& error) {
  if (error == http::error::body_limit)
    throw Refusal(kPayloadTooLarge, "the body is larger than {}; send less", format_bytes(kMostBodyBytes));
  if (error == http::error::header_limit)
    throw Refusal(kHeaderTooLarge, "the headers are larger than {}; send fewer",
                  format_bytes(kMostHeadBytes));
  throw Refusal(kBadRequest, "this is no HTTP request ({}); use http:// and not https://", error.message());
}

}  // namespace

std::string percent_decoded(std::string_view text) {
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    unsigned byte = 0;
    const bool is_escape =
        text[at] == '%' && std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() == 2;
    bytes += is_escape ? static_cast<char>(byte) : text[at];
    at += is_escape ? 2 : 0;
  }
  return bytes;
}

struct HttpTransaction::Messages {
  http::request_parser<http::string_body> parser;
  http::response<http::string_body> response;
};

HttpTransaction::HttpTransaction(int socket, std::string& input)
    : socket_(socket), input_(input), messages_(std::make_unique<Messages>()) {
  messages_->parser.header_limit(kMostHeadBytes);
  messages_->parser.body_limit(kMostBodyBytes);
}

HttpTransaction::~HttpTransaction() = default;

void HttpTransaction::parse_until(bool whole) {
  auto& parser = messages_->parser;
  parser.eager(whole);
  std::array<char, 16 * kKiB> buffer{};
  while (whole ? !parser.is_done() : !parser.is_header_done()) {
    boost::beast::error_code error = http::error::need_more;
    if (!input_.empty()) input_.erase(0, parser.put(boost::asio::buffer(input_), error));
    memory_.grow_to(2 * parser.get().body().size());
    if (!error) continue;
    if (error != http::error::need_more) refuse_malformed(error);
    // Of a chunk's size line, which the parser does not limit.
    if (input_.size() > kMostHeadBytes) refuse_malformed(http::error::header_limit);
    const ssize_t received = recv(socket_, buffer.data(), buffer.size(), 0);
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) throw ClientGone();
    input_.append(buffer.data(), static_cast<size_t>(received));
  }
}

void HttpTransaction::read_head() {
  parse_until(false);
  silence_ = {};  // Until now, the client was waiting for nothing.
}

std::string HttpTransaction::method() const { return std::string(messages_->parser.get().method_string()); }

std::string HttpTransaction::target() const { return std::string(messages_->parser.get().target()); }

std::string HttpTransaction::path() const { return target().substr(0, target().find('?')); }

bool HttpTransaction::has_body() const { return !messages_->parser.is_done(); }

std::string HttpTransaction::query(std::string_view name) const {
  std::istringstream pairs(target().substr(path().size()));
  pairs.ignore();
  for (std::string pair; std::getline(pairs, pair, '&');) {
    if (pair.starts_with(fmt::format("{}=", name)))
      return percent_decoded(replace_all(pair.substr(name.size() + 1), "+", " "));
  }
  return "";
}

std::string HttpTransaction::header(std::string_view name) const {
  return std::string(messages_->parser.get()[for_beast(name)]);
}

Json HttpTransaction::read_json(std::string* text) {
  if (boost::beast::iequals(header("Expect"), "100-continue")) send("HTTP/1.1 100 Continue\r\n\r\n");
  parse_until(true);
  memory_.grow_to(memory_for(messages_->parser.get().body()));
  if (text != nullptr) *text = messages_->parser.get().body();
  Json body;
  try {
    body = parse_json(std::exchange(messages_->parser.get().body(), {}));
  } catch (const Error& error) {
    throw Refusal(kBadRequest, "cannot read the body: {}", error.what());
  }
  if (!body.is_object())
    throw Refusal(kBadRequest, "the body is a JSON {}; send an object", body.type_name());
  return body;
}

void HttpTransaction::set_header(std::string_view name, std::string_view value) {
  messages_->response.set(for_beast(name), for_beast(value));
}

void HttpTransaction::send(std::string_view bytes) {
  if (!send_all(socket_, bytes)) throw ClientGone();
  silence_ = {};
}

void HttpTransaction::send_head(HttpStatus status, std::string_view content_type,
                                std::string_view start_of_body) {
  auto& response = messages_->response;
  const auto& parser = messages_->parser;
  has_replied_ = true;
  end_preparing();  // The client may take long to read.
  response.result(status);
  response.keep_alive(parser.is_done() && parser.get().keep_alive() && parser.get().version() >= 11);
  set_header("Content-Type", content_type);
  set_header("X-Content-Type-Options", "nosniff");
  set_header("Cache-Control", "no-cache");
  std::ostringstream text;
  text << response.base();
  send(std::move(text).str().append(method() == "HEAD" ? "" : start_of_body));
}

void HttpTransaction::reply(HttpStatus status, std::string_view content_type, std::string_view body) {
  if (status != kNoContent) messages_->response.content_length(body.size());
  send_head(status, content_type, body);
}

void HttpTransaction::add_to_reply(std::string_view text) {
  constexpr size_t kChunkBytes = 256 * kKiB;
  if (unsent_reply_.append(text).size() >= kChunkBytes)
    send_chunk(kJsonType, std::exchange(unsent_reply_, {}));
}

void HttpTransaction::end_reply() {
  if (!is_streaming_) return reply(kOk, kJsonType, unsent_reply_);
  if (!unsent_reply_.empty()) send_chunk(kJsonType, unsent_reply_);
}

void HttpTransaction::refuse(const Refusal& refusal, std::string_view event_name) {
  const std::string body = to_text(error_body(refusal));
  if (is_streaming_) {
    send_event(event_name, body);
    messages_->response.result(refusal.status);
  } else {
    reply(refusal.status, kJsonType, body);
  }
}

std::string HttpTransaction::framed(std::string_view bytes) const {
  return messages_->response.chunked() ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes)
                                       : std::string(bytes);
}

void HttpTransaction::send_chunk(std::string_view content_type, std::string_view bytes) {
  if (!std::exchange(is_streaming_, true)) {
    messages_->response.chunked(messages_->parser.get().version() >= 11);
    set_header("X-Accel-Buffering", "no");  // For nginx.
    send_head(kOk, content_type, "");
  }
  send(framed(bytes));
}

void HttpTransaction::send_event(std::string_view name, std::string_view data) {
  send_chunk(kEventsType,
             fmt::format("{}data: {}\n\n", name.empty() ? "" : fmt::format("event: {}\n", name), data));
}

bool HttpTransaction::needs_keep_alive() const {
  pollfd watched{socket_, POLLRDHUP, 0};
  if (poll(&watched, 1, 0) > 0) throw ClientGone();
  return is_streaming_ && silence_.seconds() > kKeepAliveSeconds;
}

void HttpTransaction::hold_stream_open() {
  if (needs_keep_alive() || silence_.seconds() > kKeepAliveSeconds) send_chunk(kEventsType, ":\n\n");
}

unsigned HttpTransaction::status() const { return has_replied_ ? messages_->response.result_int() : 0; }

void HttpTransaction::end_stream() {
  if (is_streaming_) send(framed(""));
}

bool HttpTransaction::keeps_connection() const { return messages_->response.keep_alive(); }

}  // namespace numoe::coordinator
