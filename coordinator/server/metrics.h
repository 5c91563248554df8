#pragma once

#include <memory>
#include <string>

#include "coordinator/scheduling/status.h"

namespace prometheus {
class Registry;
}

namespace numoe::coordinator {

/// What /metrics reports. Any thread may use it.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void count_request(const std::string& route, unsigned status);
  /// In Prometheus's text format.
  [[nodiscard]] std::string report(const Status& status, size_t context) const;

 private:
  std::unique_ptr<prometheus::Registry> requests_;
};

}  // namespace numoe::coordinator
