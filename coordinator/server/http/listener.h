#pragma once

#include <condition_variable>
#include <functional>
#include <set>
#include <thread>

#include "coordinator/server/http/transaction.h"

namespace numoe::coordinator {

struct Address {
  std::string host;
  uint16_t port = 0;  ///< 0 is any that is free.
  /// Unless 0, the host is the name of a local socket, and only this process may connect.
  int front_process = 0;
};

/// Accepts HTTP connections, and gives each a thread.
class Listener {
 public:
  /// Gets a request of which nothing is read yet, and must reply.
  using Handler = std::function<void(HttpTransaction&)>;

  /// Throws an Error if it cannot listen there.
  Listener(const Address& address, Handler handler);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  /// Cuts all connections, and waits for their handlers.
  ~Listener();

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] bool is_on_loopback() const { return is_on_loopback_; }

 private:
  void listen_on_network(const std::string& host, uint16_t port);
  void listen_locally(const std::string& name);
  void accept_connections();
  void serve(int connection);

  Handler handler_;
  int front_process_;
  int socket_ = -1;
  std::string url_;
  bool is_on_loopback_ = false;
  std::mutex mutex_;
  std::condition_variable connection_closed_;
  std::set<int> connections_;
  std::thread acceptor_;
};

}  // namespace numoe::coordinator
