#pragma once

#include <sys/types.h>

#include <mutex>

#include "coordinator/json.h"

namespace numoe::coordinator {

/// A template, rendered by the distribution's Jinja2 in a helper process with limits on time and memory.
class Jinja {
 public:
  /// Throws an Error if the template's syntax is wrong, or there is no Jinja2.
  explicit Jinja(std::string source);
  Jinja(const Jinja&) = delete;
  Jinja& operator=(const Jinja&) = delete;
  ~Jinja() { end_helper(); }

  [[nodiscard]] const std::string& source() const { return source_; }
  /// Throws an Error with the template's own complaint. Threads take turns.
  std::string render(Json variables);

 private:
  void start_helper();
  /// Returns its wait status.
  int end_helper();
  /// Empty if the helper has ended.
  [[nodiscard]] std::string ask(const std::string& line) const;

  std::string source_;
  std::mutex mutex_;
  pid_t helper_ = 0;
  int socket_ = -1;
};

}  // namespace numoe::coordinator
