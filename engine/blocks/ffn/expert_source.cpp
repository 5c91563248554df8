#include "engine/blocks/ffn/expert_source.h"

namespace numoe::engine {

ExpertSource::ExpertSource(const Weights& weights, const MoeConfig& config, const RoutedExperts& on_host)
    : outlines_(outline_experts(weights, config)),
      shares_(on_host.shares()),
      directory_(weights.expert_directory()),
      first_entry_(directory_.own().size()),
      near_ranks_(weights.plan().hosts[0]) {
  const Range own = weights.own(shares_.experts);
  for (size_t number = 0; number < count(); ++number) {
    for (size_t matrix = 0; matrix < kMatrices.size(); ++matrix) {
      const bool has_rows = !held_bytes(number, matrix, weights.rank()).empty();
      weights.expert_directory().add(
          has_rows ? (on_host.own_experts()[number - own.begin].*kMatrices[matrix]).panels : nullptr);
    }
  }
  const Expert& any = outlines_[0];
  const auto all_bytes = static_cast<double>(any.gate.bytes() + any.up.bytes() + any.down.bytes());
  const size_t ranks = weights.plan().ranks;
  size_ = {static_cast<double>(3 * any.gate.depth * any.down.depth), all_bytes,
           all_bytes * static_cast<double>(ranks - near_ranks_.size()) / static_cast<double>(ranks)};
  relayed_bytes_.fill(Shares(ranks));
  needed_bytes_ = weights.plan().whole_on_first_rank(bytes());
}

Expert ExpertSource::at(size_t number, const std::byte* start) const {
  Expert expert = outlines_[number];
  for (const auto matrix : kMatrices)
    (expert.*matrix).panels = std::exchange(start, start + (expert.*matrix).bytes());
  return expert;
}

Range ExpertSource::held_bytes(size_t number, size_t matrix, size_t rank) const {
  if (!shares_.experts[rank].contains(number)) return {};
  const Matrix& whole = outlines_[number].*kMatrices[matrix];
  // Shares begin at a panel.
  const Range rows = (kMatrices[matrix] == &Expert::down ? shares_.output_rows : shares_.hidden_rows)[rank];
  return Range{ceil_div(rows.begin, kernels::kPanelRows), ceil_div(rows.end, kernels::kPanelRows)}.scaled(
      whole.format->panel_bytes(whole.depth));
}

void ExpertSource::add_pieces(size_t number, std::byte* start, const std::byte* relayed,
                              std::vector<RowCopy>& pieces) const {
  for (size_t matrix = 0, at = 0; matrix < kMatrices.size(); ++matrix) {
    const size_t end = at + (outlines_[number].*kMatrices[matrix]).bytes();
    // The near ranks have the first rows.
    for (size_t rank = 0; rank < near_ranks_.end; ++rank) {
      const size_t bytes = held_bytes(number, matrix, rank).size();
      if (bytes != 0) pieces.push_back({start + at, directory_.find(rank, entry_of(number, matrix)), bytes});
      at += bytes;
    }
    if (at != end) pieces.push_back({start + at, relayed + at, end - at});
    at = end;
  }
}

void ExpertSource::relay(const Pass& pass, size_t number, std::byte* relayed) {
  std::array<comm::Transfer, kMatrices.size()> transfers;
  for (size_t matrix = 0, at = 0; matrix < kMatrices.size(); ++matrix) {
    Shares& held = relayed_bytes_[matrix];
    for (size_t rank = near_ranks_.end; rank < held.size(); ++rank)
      held[rank] = held_bytes(number, matrix, rank);
    // The others only send, so their table need not exist beyond their own rows.
    auto* own = const_cast<std::byte*>(directory_.own()[entry_of(number, matrix)]);
    std::byte* table = pass.rank == 0 ? relayed + at : own - (own != nullptr ? held[pass.rank].begin : 0);
    transfers[matrix] = {table, 1, 0, 1, held, needed_bytes_};
    at += (outlines_[number].*kMatrices[matrix]).bytes();
  }
  pass.exchange(transfers);
}

}  // namespace numoe::engine
