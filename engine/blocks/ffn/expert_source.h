#pragma once

#include <array>
#include <vector>

#include "engine/blocks/ffn/routed_experts.h"

namespace numoe::engine {

/// Puts an expert of the CPUs together on a card. The card fetches each rank's rows from that rank's own
/// memory. Only those on other hosts are *relayed* through the coordinator's.
class ExpertSource {
 public:
  ExpertSource(const Weights& weights, const MoeConfig& config, const RoutedExperts& on_host);

  [[nodiscard]] size_t count() const { return outlines_.size(); }
  /// Of one expert.
  [[nodiscard]] const backend::StreamBalance::Size& size() const { return size_; }
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(size_.bytes); }
  [[nodiscard]] size_t most_pieces() const { return kMatrices.size() * (near_ranks_.size() + 1); }
  [[nodiscard]] bool is_pinned() const { return directory_.is_pinned(); }
  [[nodiscard]] bool relays() const { return near_ranks_.size() != shares_.experts.size(); }

  /// An expert whose weights start there.
  [[nodiscard]] Expert at(size_t number, const std::byte* start) const;
  /// Adds the copies that take it there. Only the coordinator calls it.
  void add_pieces(size_t number, std::byte* start, const std::byte* relayed,
                  std::vector<RowCopy>& pieces) const;
  /// Collective. Brings its rows on other hosts to where `add_pieces` then takes them from.
  void relay(const Pass& pass, size_t number, std::byte* relayed);

 private:
  static constexpr std::array kMatrices{&Expert::gate, &Expert::up, &Expert::down};

  /// Where a rank's rows are among the panels of a whole matrix.
  [[nodiscard]] Range held_bytes(size_t number, size_t matrix, size_t rank) const;
  [[nodiscard]] size_t entry_of(size_t number, size_t matrix) const {
    return first_entry_ + number * kMatrices.size() + matrix;
  }

  std::vector<Expert> outlines_;  ///< Each with all rows, but no weights.
  const ExpertShares& shares_;
  const ExpertDirectory& directory_;
  size_t first_entry_;
  Range near_ranks_;
  backend::StreamBalance::Size size_{};
  std::array<Shares, kMatrices.size()> relayed_bytes_;
  Shares needed_bytes_;
};

}  // namespace numoe::engine
