#pragma once

#include <initializer_list>

#include "base/executor.h"
#include "comm/stream.h"

namespace numoe::comm {

/// What a forward pass needs of the other ranks.
class Exchanger {
 public:
  virtual ~Exchanger() = default;

  [[nodiscard]] virtual size_t rank() const = 0;

  /// Collective. Gives every rank the columns that it needs. Returns at once if each already has them.
  virtual void exchange(Transfers transfers, Executor& threads) = 0;
  void exchange(std::initializer_list<Transfer> transfers, Executor& threads) {
    exchange(Transfers(transfers), threads);
  }
};

}  // namespace numoe::comm
