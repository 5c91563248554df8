#pragma once

#include <cstdint>
#include <string>

#include "base/stopwatch.h"
#include "base/units.h"

namespace numoe {

/// Shows how far a long transfer is on standard error: one line in place on a terminal, else a line now
/// and then.
class Progress {
 public:
  Progress(std::string label, uint64_t total_bytes, uint64_t done_bytes = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(uint64_t bytes);

 private:
  void show();

  std::string label_;
  uint64_t total_;
  uint64_t done_;
  uint64_t done_at_start_;
  bool on_terminal_;
  bool line_is_open_ = false;
  double next_showing_ = 0;
  Stopwatch clock_;
};

}  // namespace numoe
