#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "coordinator/scheduling/status.h"

namespace numoe::coordinator {

/// name="value", with any text as the value.
std::string label(std::string_view name, std::string_view value);

/// Figures in Prometheus's text format. Fedora has no package of a client library.
class Figures {
 public:
  static constexpr std::string_view kContentType = "text/plain; version=0.0.4";

  void count(const char* name, const char* help, auto value) {
    add(family(name, help, "counter"), name, static_cast<double>(value));
  }
  void gauge(const char* name, const char* help, auto value) {
    add(family(name, help, "gauge"), name, static_cast<double>(value));
  }
  void histogram(const std::string& name, const char* help, const Histogram& seconds);
  /// Adds all of another's `text`, with these labels before their own.
  void merge(const std::string& text);

  [[nodiscard]] std::string text() const;

  std::string labels;  ///< Of the figures that follow, with commas between them.

 private:
  std::string& family(const std::string& name, const char* help, const char* type);
  void add(std::string& lines, const std::string& name, double value,
           const std::string& more_labels = "") const;

  std::map<std::string, std::string> families_;
};

void report_model(const Status& status, size_t context, Figures& figures);
void report_experts(std::span<const control::Measurement> ranks, Figures& figures);

}  // namespace numoe::coordinator
