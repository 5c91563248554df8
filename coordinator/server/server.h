#pragma once

#include <string>

#include "coordinator/server/gateway.h"
#include "coordinator/server/routes/routes.h"

namespace numoe::coordinator {

/// Answers requests with one model. Until it has a service, it says that the model is loading.
class Server {
 public:
  Server(const Address& address, Access access);

  [[nodiscard]] const Listener& listener() const { return gateway_.listener(); }
  /// The service must outlive the server.
  void open(const Service& service) { service_ = &service; }
  /// Fails all requests, now and later, and gives the open ones a moment to tell their clients.
  void close(const std::string& cause);

 private:
  void respond(const Route& route, HttpTransaction& http) const;
  [[nodiscard]] const Service& ready_service() const;

  std::atomic<const Service*> service_ = nullptr;
  Gateway gateway_;
};

}  // namespace numoe::coordinator
