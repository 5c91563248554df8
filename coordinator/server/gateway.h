#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "coordinator/server/http/access.h"
#include "coordinator/server/http/listener.h"
#include "coordinator/server/metrics.h"

namespace numoe::coordinator {

struct Service;

struct Route {
  /// Also its label in the metrics. It may end in "{id}", and a request may add or leave out "/v1".
  std::string_view path;
  std::string_view method;
  /// Null for those that a server and a front each answer in their own way.
  void (*handler)(const Service&, HttpTransaction&);
  bool can_stream = false;
  std::string_view error_event = {};  ///< The name that an error has in its streams.
};

/// What a server and a front have in common. It finds a request's route, checks its site and its key, serves
/// the page, turns exceptions into replies, and counts those.
class Gateway {
 public:
  using Handler = std::function<void(const Route&, HttpTransaction&)>;

  Gateway(const Address& address, Access access, Handler handler);

  [[nodiscard]] const Listener& listener() const { return listener_; }
  void report(Figures& figures) const;
  /// Gives the open requests a moment to tell their clients of the end.
  void wait_for_requests() const;

 private:
  void handle(HttpTransaction& http);
  void answer(HttpTransaction& http, const Route* route);
  void dispatch(HttpTransaction& http, const Route* route);

  Access access_;
  Handler handler_;
  mutable std::mutex mutex_;
  std::map<std::tuple<std::string, std::string_view, unsigned>, uint64_t>
      requests_;  ///< By model, route and status.
  std::atomic<size_t> open_requests_ = 0;
  Listener listener_;
};

}  // namespace numoe::coordinator
