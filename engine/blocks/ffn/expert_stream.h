#pragma once

#include <array>
#include <utility>
#include <vector>

#include "engine/blocks/ffn/expert_source.h"

namespace numoe::engine {

/// In a large step, sends the busiest of the CPUs' experts to a card, a batch at a time, through two buffers.
///
/// Exchanges: those of ExpertSource::relay, for each.
class ExpertStream {
 public:
  /// Each expert's number, and its weights on the card.
  using Batch = std::span<const std::pair<size_t, Expert>>;

  ExpertStream(const Weights& weights, ExpertSource& source);

  /// Takes the tokens that each expert has for the CPUs, and zeroes those of the ones to send. Only the lead
  /// calls it.
  void choose(std::span<size_t> tokens);
  /// Collective. Only the lead computes.
  void send(const Pass& pass, std::span<const size_t> numbers, FunctionRef<void(Batch)> compute);
  /// Tells the lead how long the CPUs took over the rest.
  void learn(double seconds) const { device_->balance.cpu_work_rate.learn(cpu_work_, seconds); }

 private:
  using StreamBalance = backend::StreamBalance;
  using Buffers = std::array<std::span<std::byte>, backend::Accelerator::kStreamBuffers>;

  ExpertSource& source_;
  backend::Accelerator* device_;  ///< Only the lead has one.
  bool streams_all_;
  size_t batch_size_;
  Buffers on_device_;
  Buffers relayed_;

  double cpu_work_ = 0;
  std::vector<std::pair<size_t, size_t>> busiest_;  ///< Each expert's tokens, and its number.
  std::vector<size_t> sorted_tokens_;               ///< The first of those alone.
  std::vector<std::pair<size_t, Expert>> batch_;
  std::vector<RowCopy> pieces_;
};

}  // namespace numoe::engine
