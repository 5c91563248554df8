#pragma once

#include <optional>
#include <vector>

#include "engine/blocks/ffn/expert_cache.h"
#include "engine/blocks/ffn/expert_stream.h"

namespace numoe::engine {

/// A card computes some of the experts that it left to the CPUs after all, while they compute the others:
/// those in its ExpertCache, and those of an ExpertStream. An expert gives the same bits on either side, and
/// the sum has one order, so it changes no answer which those are.
///
/// Exchanges: those of ExpertStream; then those of RoutedExperts.
class BorrowedExperts {
 public:
  BorrowedExperts(const Weights& weights, const MoeConfig& config, RoutedExperts& on_host);
  BorrowedExperts(const BorrowedExperts&) = delete;
  BorrowedExperts& operator=(const BorrowedExperts&) = delete;
  ~BorrowedExperts() = default;

  /// For while the host waits for the choices.
  void prepare(const Pass& pass) {
    if (cache_) cache_->refresh(pass);
  }
  /// The lead marks the choices before they are posted; see RoutedExperts::sort.
  void take_aside(const Pass& pass, std::span<backend::ExpertChoice> choices);
  /// As RoutedExperts::apply, with the input on the device and on the host.
  const Activations& apply(const Pass& pass, Choices choices, Rows input, Rows host_input);

 private:
  [[nodiscard]] bool is_cached(size_t number) const { return cache_ && cache_->holds(number); }
  void compute_aside(const Pass& pass, Rows input);
  void compute(ExpertStream::Batch experts, Rows input) const;

  RoutedExperts& on_host_;
  backend::Accelerator* device_;  ///< Only the lead has one.
  ExpertSource source_;
  ExpertRows rows_;
  Activations sum_{rows_.sum};
  std::optional<ExpertCache> cache_;
  std::optional<ExpertStream> stream_;

  // Of the step at hand.
  bool may_stream_ = false;
  std::vector<size_t> tokens_for_cpus_;  ///< By expert.
  std::vector<std::pair<size_t, Expert>> hits_;
  std::vector<size_t> streamed_;
};

}  // namespace numoe::engine
