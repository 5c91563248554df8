#include "coordinator/server/http/upstream.h"

#include <poll.h>
#include <unistd.h>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/socket.h"
#include "coordinator/server/http/access.h"

namespace numoe::coordinator {

struct Upstream::Parser : boost::beast::http::response_parser<boost::beast::http::string_body> {};

Upstream::Upstream(const std::string& socket_name, double seconds)
    : socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)), parser_(std::make_unique<Parser>()) {
  if (socket_ < 0)
    throw Refusal(kUnavailable, "the server cannot open a socket: {}; raise ulimit -n", errno_text());
  parser_->body_limit(UINT64_MAX);
  parser_->eager(true);
  const timeval patience{static_cast<time_t>(seconds) + 1, 0};
  setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
  const sockaddr_un address = local_address(socket_name);
  // Another user may take the name of a child that has died.
  is_connected_ = connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
                  peer_of(socket_).uid == geteuid();
}

Upstream::~Upstream() { close(socket_); }

bool Upstream::send(const std::string& method, const std::string& target, Owner owner,
                    std::string_view body) const {
  const std::string head =
      fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\n{}: {}\r\nContent-Length: {}\r\n\r\n", method, target,
                  kOwnerHeader, static_cast<uint64_t>(owner), body.size());
  if (!is_connected_ || !send_all(socket_, head)) return false;
  send_all(socket_, body);  // The child may have refused it already.
  return true;
}

Upstream::Progress Upstream::receive(double seconds, int client) {
  std::array watched{pollfd{socket_, POLLIN, 0}, pollfd{client, POLLRDHUP, 0}};
  const int ready = poll(watched.data(), watched.size(), static_cast<int>(seconds * 1e3));
  if (ready <= 0) return ready == 0 ? Progress::kSilent : Progress::kMore;
  if (watched[1].revents != 0) throw ClientGone();
  std::array<char, 64 * kKiB> buffer;
  const ssize_t received = recv(socket_, buffer.data(), buffer.size(), 0);
  if (received <= 0) return Progress::kLost;
  input_.append(buffer.data(), static_cast<size_t>(received));
  boost::beast::error_code error;
  while (!input_.empty() && !error && !parser_->is_done())
    input_.erase(0, parser_->put(boost::asio::buffer(input_), error));
  if (error && error != boost::beast::http::error::need_more) return Progress::kLost;
  return parser_->is_done() ? Progress::kDone : Progress::kMore;
}

Upstream::Progress Upstream::get(const std::string& target, double seconds) {
  // Sending may fail because a busy child has refused already, and that is a reply too.
  static_cast<void>(send("GET", target, Owner::kEveryone, ""));
  auto progress = is_connected_ ? Progress::kMore : Progress::kLost;
  while (progress == Progress::kMore) progress = receive(seconds);
  return progress;
}

bool Upstream::has_head() const { return parser_->is_header_done(); }

HttpStatus Upstream::status() const { return static_cast<HttpStatus>(parser_->get().result_int()); }

bool Upstream::is_chunked() const { return parser_->chunked(); }

std::string Upstream::content_type() const { return std::string(parser_->get()["Content-Type"]); }

std::string& Upstream::body() { return parser_->get().body(); }

std::optional<std::string> fetch_from_child(const std::string& socket_name, const std::string& target,
                                            double seconds) {
  Upstream child(socket_name, seconds);
  if (child.get(target, seconds) != Upstream::Progress::kDone || child.status() != kOk) return std::nullopt;
  return std::move(child.body());
}

bool has_child_died(const std::string& socket_name, double seconds) {
  return Upstream(socket_name, seconds).get("/health", seconds) == Upstream::Progress::kLost;
}

}  // namespace numoe::coordinator
