#include "coordinator/server/server.h"

namespace numoe::coordinator {

Server::Server(const Address& address, Access access)
    : gateway_(address, std::move(access),
               [this](const Route& route, HttpTransaction& http) { respond(route, http); }) {}

void Server::close(const std::string& cause) {
  if (const Service* service = service_) service->scheduler.stop(cause);
  gateway_.wait_for_requests();
}

const Service& Server::ready_service() const {
  const Service* service = service_;
  if (service == nullptr) throw Refusal(kUnavailable, "Loading model");
  if (const std::optional<std::string> cause = service->scheduler.stop_cause())
    throw Refusal(kUnavailable, "{}", *cause);
  return *service;
}

void Server::respond(const Route& route, HttpTransaction& http) const {
  const Service& service = ready_service();
  if (route.handler != nullptr) return route.handler(service, http);
  if (route.path == "/health") return http.reply({{"status", "ok"}});
  if (route.path != "/metrics")
    throw Refusal(kNotImplemented,
                  "this server has one model for good; start it with --models-preset or --models-dir");
  Figures figures;
  report_model(service.scheduler.status(), service.load.context(), figures);
  if (http.query("experts") == "1") report_experts(service.scheduler.count_experts(), figures);
  gateway_.report(figures);
  http.reply(kOk, Figures::kContentType, figures.text());
}

}  // namespace numoe::coordinator
