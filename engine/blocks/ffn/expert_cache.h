#pragma once

#include <vector>

#include "engine/blocks/ffn/cache_policy.h"
#include "engine/blocks/ffn/expert_source.h"

namespace numoe::engine {

/// A card's copies of those of a layer's experts that the text has lately chosen most. Nothing waits for an
/// upload: until it has arrived, the expert is a miss like any other, and the CPUs compute it.
class ExpertCache {
 public:
  /// Only the coordinator has one. The source must relay nothing.
  ExpertCache(const Weights& weights, const MoeConfig& config, const ExpertSource& source);
  ExpertCache(const ExpertCache&) = delete;
  ExpertCache& operator=(const ExpertCache&) = delete;
  ~ExpertCache() = default;

  /// Starts an upload if earlier steps call for one. One at a time keeps the link free for the step's own
  /// copies. No work in progress may use this layer's cache.
  void refresh(const Pass& pass);
  /// Learns a step's choices. What it `holds` then stays the same until the next `refresh`.
  void note(const Pass& pass, Choices choices);

  [[nodiscard]] bool holds(size_t number) const { return policy_.slot_of(number) && number != arriving_; }
  [[nodiscard]] Expert at(size_t number) const { return source_.at(number, start_of(number)); }

 private:
  void fill();
  /// The copies that take an expert to its slot.
  std::span<const RowCopy> pieces_of(size_t number);
  [[nodiscard]] std::byte* start_of(size_t number) const {
    return slots_.data() + policy_.slot_of(number).value_or(0) * source_.bytes();
  }

  const ExpertSource& source_;
  backend::Accelerator* device_;
  size_t layer_;
  size_t active_;
  CachePolicy policy_;
  std::span<std::byte> slots_;
  std::optional<size_t> arriving_;
  std::vector<RowCopy> pieces_;
};

}  // namespace numoe::engine
