#pragma once

#include "engine/blocks/ffn/expert_bank.h"
#include "engine/offload/stream_balance.h"

namespace numoe::control {
class GpuLoad;
}

namespace numoe::engine {

struct NumberedExpert {
  size_t number;
  Expert expert;
};

/// All of a layer's experts, each with all rows, but with no weights.
std::vector<Expert> outline_experts(const Weights& weights, const RouterConfig& config);

inline size_t bytes_of(const Expert& expert) {
  return expert.gate.bytes() + expert.up.bytes() + expert.down.bytes();
}

/// Sends the busiest experts of a step from the ranks to the GPU, a batch at a time, through buffers that
/// take turns. The GPU fetches the coordinator's rows itself. Those of other ranks are *relayed* through the
/// coordinator's memory, so that only one process needs a CUDA context.
///
/// Exchanges: which experts are chosen; then the rows of each.
class ExpertStream {
 public:
  static bool can_serve(const control::GpuLoad& load, size_t step_tokens);

  ExpertStream(const Weights& weights, const ExpertBank& bank, std::vector<Expert> outlines);

  /// Collective. Returns a flag for each expert.
  std::span<const uint8_t> choose(const Pass& cpus, Router::Choices choices);
  /// Collective. On the coordinator, `compute` gives the GPU its work on each batch of the chosen experts.
  void send(const Pass& pass, FunctionRef<void(std::span<const NumberedExpert>)> compute);
  /// `work` computes the experts that were not chosen.
  Rows time_cpus(FunctionRef<Rows()> work);

 private:
  /// One matrix of an expert.
  struct Part {
    Matrix Expert::*matrix;
    const Shares& rows;
  };

  void choose_on_coordinator(Router::Choices choices);
  void add_to_batch(const Pass& pass, size_t number, size_t buffer);

  const ExpertBank& bank_;
  std::vector<Expert> outlines_;
  StreamBalance& balance_;
  bool streams_all_;
  size_t expert_bytes_;
  size_t batch_size_;
  StreamBalance::Size size_;
  Shares on_coordinator_;
  Shares on_followers_;
  std::array<std::span<std::byte>, gpu::Device::kStreamBuffers> on_gpu_;
  std::array<std::span<std::byte>, gpu::Device::kStreamBuffers> relayed_;
  std::vector<uint8_t> is_chosen_;
  std::vector<std::pair<size_t, size_t>> busiest_;  ///< Each expert's tokens, and its number.
  std::vector<size_t> tokens_;                      ///< The first of those alone.
  double cpu_work_ = 0;
  std::vector<NumberedExpert> batch_;
  std::vector<RowCopy> pieces_;
  std::array<Shares, 3> held_bytes_;
  Shares needed_bytes_;
};

}  // namespace numoe::engine
