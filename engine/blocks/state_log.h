#pragma once

#include "engine/blocks/connection.h"

namespace numoe::engine {

/// The hidden states behind a network's logits, kept for a drafter that goes on from them. Each of the leads
/// that compute them keeps some of their columns, so they are stored once, and recording costs no exchange.
class StateLog {
 public:
  /// A ring takes only the states of a step's outputs. What is kept is what the `reader` makes of them.
  StateLog(const Weights& writers, const Plan& readers, Caches& caches, size_t width, Retention retention,
           std::shared_ptr<StreamReader> reader);

  [[nodiscard]] bool keeps_all() const { return !cache_.is_ring(); }

  /// Collective. `states` has a row for each token of the batch if it `keeps_all`, and else for each output.
  void record(const Pass& pass, Rows states) const;
  /// Collective. Gives the readers' leads the state at the position of each token of the batch.
  void recall(const Pass& pass, Rows out) const;

 private:
  const Cache& cache_;
  const PageTable& pages_;
  Shares kept_columns_;
  Shares read_columns_;
  std::shared_ptr<StreamReader> reader_;
  Rows staged_;  ///< On the host.
};

}  // namespace numoe::engine
