#pragma once

#include <cstddef>

#include "base/function_ref.h"

namespace numoe {

/// Threads that share work. It lets the exchanges use a rank's threads without knowing how they are placed.
class Executor {
 public:
  using Task = FunctionRef<void(size_t index, size_t thread)>;

  virtual ~Executor() = default;

  /// Calls `task` once for each index below `count`, and returns when all calls have. Tasks must not throw.
  virtual void run(size_t count, Task task) = 0;
};

class CallingThread final : public Executor {
 public:
  void run(size_t count, Task task) override {
    for (size_t index = 0; index < count; ++index) task(index, 0);
  }
};

}  // namespace numoe
