#pragma once

#include <array>
#include <thread>

#include "engine/rank.h"

namespace numoe::launch {

/// While it lasts, the process says farewell before a signal or a lost rank ends it.
class LastWords {
 public:
  LastWords(engine::Rank& ranks, comm::Farewell farewell);
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  /// Does not return once a farewell has begun.
  ~LastWords();

 private:
  engine::Rank& ranks_;
  std::array<int, 2> sockets_;
  std::thread waiter_;
};

}  // namespace numoe::launch
