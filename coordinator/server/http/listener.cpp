#include "coordinator/server/http/listener.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <spdlog/spdlog.h>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

#include "base/socket.h"
#include "base/stopwatch.h"

namespace numoe::coordinator {
namespace {

using boost::asio::ip::tcp;

constexpr size_t kMostConnections = 512;
/// For a client that neither sends nor reads. Clients drop their idle connections sooner.
constexpr timeval kPatience{120, 0};

void set_option(int socket, int level, int name, const auto& value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

/// Closing with a request unread would reset the connection, and the client might never see the reply.
void drain(int connection) {
  constexpr double kMostSeconds = 5;
  shutdown(connection, SHUT_WR);
  set_option(connection, SOL_SOCKET, SO_RCVTIMEO, timeval{1, 0});
  std::array<char, 16 * kKiB> buffer{};
  for (const Stopwatch clock;
       clock.seconds() < kMostSeconds && recv(connection, buffer.data(), buffer.size(), 0) > 0;) {
  }
}

void turn_away(int connection) {
  std::string input;
  try {
    HttpTransaction(connection, input)
        .refuse(Refusal(kUnavailable,
                        "the server has no room for a connection, and takes {} at most; close some",
                        kMostConnections));
  } catch (const std::exception&) {
    spdlog::debug("a client left before it was turned away");
  }
  close(connection);
}

}  // namespace

Listener::Listener(const Address& address, Handler handler)
    : handler_(std::move(handler)), front_process_(address.front_process) {
  if (front_process_ != 0)
    listen_locally(address.host);
  else
    listen_on_network(address.host, address.port);
  acceptor_ = std::thread([this] { accept_connections(); });
}

void Listener::listen_locally(const std::string& name) {
  const sockaddr_un address = local_address(name);
  socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(socket_, SOMAXCONN) != 0)
    throw Error("cannot listen for the front: {}; raise ulimit -n", errno_text());
  is_on_loopback_ = true;
}

void Listener::listen_on_network(const std::string& host, uint16_t port) {
  try {
    boost::asio::io_context context;
    const auto found = tcp::resolver(context).resolve(host, std::to_string(port), tcp::resolver::passive);
    // Clients that are given "localhost" try both kinds of address, but those given 127.0.0.1 only one.
    const auto ipv4 = std::find_if(found.begin(), found.end(),
                                   [](const auto& entry) { return entry.endpoint().address().is_v4(); });
    tcp::acceptor acceptor(context, (ipv4 != found.end() ? ipv4 : found.begin())->endpoint());
    url_ = (std::ostringstream() << "http://" << acceptor.local_endpoint()).str();
    is_on_loopback_ = acceptor.local_endpoint().address().is_loopback();
    socket_ = fcntl(acceptor.native_handle(), F_DUPFD_CLOEXEC, 0);
  } catch (const boost::system::system_error& error) {
    throw Error("cannot listen on {} port {}: {}; choose another --host or --port", host, port,
                error.code().message());
  }
}

Listener::~Listener() {
  shutdown(socket_, SHUT_RDWR);
  acceptor_.join();
  close(socket_);
  std::unique_lock lock(mutex_);
  for (const int connection : connections_) shutdown(connection, SHUT_RDWR);
  connection_closed_.wait(lock, [&] { return connections_.empty(); });
}

void Listener::accept_connections() {
  while (true) {
    const int connection = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC);
    if (connection < 0 && errno == EINVAL) return;
    if (connection < 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // Until some descriptor is free.
      continue;
    }
    if (front_process_ != 0 && peer_of(connection).pid != front_process_) {
      close(connection);
      continue;
    }
    const std::scoped_lock lock(mutex_);
    try {
      if (connections_.size() < kMostConnections) {
        connections_.insert(connection);
        std::thread([this, connection] { serve(connection); }).detach();
        continue;
      }
    } catch (const std::exception& error) {
      connections_.erase(connection);
      spdlog::warn("cannot start a thread for a connection: {}; raise ulimit -u, or free some memory",
                   error.what());
    }
    turn_away(connection);
  }
}

void Listener::serve(int connection) {
  set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(connection, SOL_SOCKET, SO_RCVTIMEO, kPatience);
  set_option(connection, SOL_SOCKET, SO_SNDTIMEO, kPatience);
  try {
    std::string input;
    for (bool is_open = true; is_open;) {
      HttpTransaction http(connection, input);
      handler_(http);
      is_open = http.keeps_connection();
    }
    drain(connection);
  } catch (const std::exception& error) {
    spdlog::debug("a connection ended: {}", error.what());
  }
  const std::scoped_lock lock(mutex_);
  connections_.erase(connection);
  close(connection);
  connection_closed_.notify_all();
}

}  // namespace numoe::coordinator
