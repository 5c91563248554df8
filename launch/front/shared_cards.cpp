#include "launch/front/shared_cards.h"

#include <algorithm>

#include "base/units.h"

namespace numoe::launch {
namespace {

uint64_t whole_bytes_of(const HostedModel& model) {
  return (model.demand->fixed_bytes + model.demand->cache_bytes) * model.replicas.size();
}

/// A model with a limit of its own keeps to the part that its owner has set aside for it.
bool contends_with(const HostedModel& model, const HostedModel& other) {
  return &other != &model && other.demand && model.entry.options.engine.gpu.most_mebibytes == 0 &&
         std::ranges::find_first_of(model.seat.cards, other.seat.cards) != model.seat.cards.end();
}

/// A child fits itself to what a card has left. So only models of like size that were dealt the same cards
/// take turns on them.
bool gives_way(const HostedModel& other, const HostedModel& model) {
  return other.was_dealt_cards && other.demand->fixed_bytes * other.replicas.size() <=
                                      2 * model.demand->fixed_bytes * model.replicas.size();
}

}  // namespace

uint64_t bytes_of_cards(const FrontHost& host, const HostedModel& model) {
  const uint64_t limit = model.entry.options.engine.gpu.most_mebibytes * kMiB * model.replicas.size();
  uint64_t bytes = 0;
  for (const uint32_t card : model.seat.cards) {
    if (card < host.card_bytes.size())
      bytes += std::min(host.card_bytes[card], limit != 0 ? limit : UINT64_MAX);
  }
  return bytes;
}

uint64_t room_on_cards(const FrontHost& host, const std::deque<HostedModel>& models,
                       const HostedModel& model) {
  uint64_t beside = 0;
  for (const HostedModel& other : models) {
    if (contends_with(model, other) && !gives_way(other, model))
      beside = std::max(beside, whole_bytes_of(other));
  }
  const uint64_t bytes = bytes_of_cards(host, model);
  return bytes - std::min(bytes, beside);
}

std::vector<const HostedModel*> in_the_way_on_cards(const FrontHost& host,
                                                    const std::deque<HostedModel>& models,
                                                    const HostedModel& model) {
  std::vector<const HostedModel*> others;
  uint64_t staying = 0;
  for (const HostedModel& other : models) {
    if (!other.holds_memory() || !other.was_dealt_cards || !contends_with(model, other)) continue;
    if (gives_way(other, model))
      others.push_back(&other);
    else
      staying += whole_bytes_of(other);
  }
  const uint64_t room = bytes_of_cards(host, model);
  uint64_t taken = staying + whole_bytes_of(model);
  // Beside a far larger model it would not fit, whoever else went.
  if (staying != 0 && taken > room) return {};
  std::ranges::stable_sort(others, std::greater(), &HostedModel::worth);
  std::vector<const HostedModel*> leaving;
  for (const HostedModel* other : others) {
    if (taken + whole_bytes_of(*other) <= room)
      taken += whole_bytes_of(*other);
    else
      leaving.push_back(other);
  }
  return leaving;
}

}  // namespace numoe::launch
