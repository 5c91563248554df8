#include "launch/front/seating.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/range.h"

namespace numoe::launch {
namespace {

/// Tenants with one seat.
struct Party {
  void add(size_t index, const Tenant& tenant) {
    tenants.push_back(index);
    work = std::max(work, tenant.work);
    bytes = std::max(bytes, tenant.bytes);
    takes_cards |= tenant.takes_cards && !tenant.cards;
  }

  std::vector<size_t> tenants;
  double work = 0;
  uint64_t bytes = 0;
  bool takes_cards = false;
  node::Topology own;  ///< Only its cores.
  std::vector<uint32_t> cards;
};

size_t cores_for(double work, double all_work, size_t cores) {
  return std::max<size_t>(
      1, all_work == 0 ? 0 : static_cast<size_t>(std::lround(static_cast<double>(cores) * work / all_work)));
}

/// `order` has the lightest first. The first party has the heaviest, and the others follow by their work.
std::vector<Party> form_parties(const node::Topology& topology, std::span<const Tenant> tenants,
                                std::span<const size_t> order, size_t most_loaded) {
  std::vector<Party> parties(1);
  const Tenant& heaviest = tenants[order.back()];
  parties[0].add(order.back(), heaviest);
  // It would only lose cores to a model that may never be loaded.
  const size_t heaviest_resident = std::ranges::max(order, {}, [&](size_t index) {
    return std::tuple(tenants[index].is_resident, tenants[index].work, index);
  });
  uint64_t bytes = std::ranges::max(tenants, {}, &Tenant::bytes).bytes;
  size_t cores = 0;
  for (const size_t index : order.first(order.size() - 1)) {
    const Tenant& tenant = tenants[index];
    const size_t wanted = cores_for(tenant.work, tenant.work + heaviest.work, topology.cores.size());
    const bool is_cheap = tenant.work != 0 && 4 * (cores + wanted) <= topology.cores.size() &&
                          bytes + tenant.bytes <= topology.free_bytes &&
                          (most_loaded == 0 || parties.size() < most_loaded);
    if ((tenant.is_resident && index != heaviest_resident) || is_cheap) {
      parties.emplace(parties.begin() + 1)->add(index, tenant);
      bytes += tenant.bytes;
      cores += wanted;
    } else {
      parties[0].add(index, tenant);
    }
  }
  return parties;
}

uint64_t free_on_nodes(const node::Topology& topology) {
  uint64_t bytes = 0;
  for (const auto& [number, memory] : topology.nodes) bytes += memory.free_bytes;
  return bytes;
}

/// Hands out cores from the last node on. The heaviest party gets what is left.
class CoreDealer {
 public:
  CoreDealer(const node::Topology& topology, std::vector<Party>& parties)
      : topology_(topology), parties_(parties) {
    for (const node::Core& core : topology.cores) {
      if (std::ranges::count(nodes_, core.node, &Node::number) == 0) nodes_.push_back({core.node});
      std::ranges::find(nodes_, core.node, &Node::number)->free.push_back(core);
    }
    for (const Party& party : parties) all_work_ += party.work;
    // It needs the memory of these, and so some of their cores.
    const size_t needed = std::min(nodes_for(parties[0].bytes), nodes_.size());
    for (size_t index = 0; index < needed; ++index) {
      nodes_[index].reserved =
          std::clamp<size_t>(wanted_by(parties[0]) / needed, 1, ceil_div(nodes_[index].free.size(), 2));
    }
  }

  void deal() {
    for (Party& party : std::span(parties_).subspan(1)) {
      if (!give_nodes(party)) give_cores(party);
    }
    for (Node& node : nodes_) {
      // A rank on a sliver of a node would add exchanges, and little else.
      const bool is_sliver =
          node.reserved == 0 && node.guest != nullptr && 2 * node.free.size() < node_cores();
      give(node, node.free.size(), is_sliver ? *node.guest : parties_[0]);
    }
  }

 private:
  struct Node {
    unsigned number;
    std::vector<node::Core> free = {};
    size_t reserved = 0;
    Party* guest = nullptr;  ///< The latest.

    [[nodiscard]] size_t spare() const { return free.size() - reserved; }
  };

  [[nodiscard]] size_t node_cores() const { return topology_.cores.size() / nodes_.size(); }
  [[nodiscard]] size_t wanted_by(const Party& party) const {
    return cores_for(party.work, all_work_, topology_.cores.size());
  }

  [[nodiscard]] size_t nodes_for(uint64_t bytes) const {
    return std::max<size_t>(1,
                            ceil_div(bytes, std::max<uint64_t>(free_on_nodes(topology_) / nodes_.size(), 1)));
  }

  static void give(Node& node, size_t count, Party& party) {
    party.own.cores.insert(party.own.cores.end(), node.free.end() - static_cast<ptrdiff_t>(count),
                           node.free.end());
    node.free.resize(node.free.size() - count);
    node.guest = &party;
  }

  bool give_nodes(Party& party) {
    const size_t wanted = wanted_by(party);
    if (4 * wanted < 3 * node_cores() && nodes_for(party.bytes) == 1) return false;
    size_t left = std::max(nodes_for(party.bytes), (wanted + node_cores() / 2) / node_cores());
    for (auto node = nodes_.rbegin(); node != nodes_.rend() && left != 0; ++node) {
      if (node->guest != nullptr || node->reserved != 0) continue;
      give(*node, node->free.size(), party);
      --left;
    }
    return !party.own.cores.empty();
  }

  void give_cores(Party& party) {
    const size_t wanted = wanted_by(party);
    Node& best = *std::ranges::max_element(nodes_.rbegin(), nodes_.rend(), {},
                                           [&](const Node& node) { return std::min(node.spare(), wanted); });
    if (best.spare() != 0) return give(best, std::min(best.spare(), wanted), party);
    // There are more parties than cores.
    party.own.cores = {topology_.cores[topology_.cores.size() - 1 - sharers_++ % topology_.cores.size()]};
  }

  const node::Topology& topology_;
  std::vector<Party>& parties_;
  std::vector<Node> nodes_;
  double all_work_ = 0;
  size_t sharers_ = 0;
};

/// While a party's nodes cannot hold it, the largest of the others joins the first, and they take turns.
void deal_cores(const node::Topology& topology, std::span<const Tenant> tenants,
                std::vector<Party>& parties) {
  const auto is_cramped = [&](const Party& party) {
    return free_on_nodes(with_only(topology, party.own.cpus())) <
           std::min(party.bytes, free_on_nodes(topology));
  };
  for (CoreDealer(topology, parties).deal(); parties.size() > 1 && std::ranges::any_of(parties, is_cramped);
       CoreDealer(topology, parties).deal()) {
    const auto largest = std::ranges::max_element(parties.begin() + 1, parties.end(), {}, &Party::bytes);
    for (const size_t index : largest->tenants) parties[0].add(index, tenants[index]);
    parties.erase(largest);
    for (Party& party : parties) party.own = {};
  }
}

/// Without the nodes that tenants were told to have, unless that leaves none.
node::Topology untold_part(const node::Topology& topology, std::span<const Tenant> tenants) {
  std::vector<unsigned> nodes = topology.usable_nodes();
  for (const Tenant& tenant : tenants)
    std::erase_if(nodes, [&](unsigned node) { return std::ranges::count(tenant.nodes, node) != 0; });
  return topology.confined_to(nodes);
}

void deal_cards(std::span<const Tenant> tenants, std::span<const uint64_t> card_bytes,
                std::vector<Party>& parties) {
  std::vector<Party*> takers;
  for (Party& party : parties) {
    if (party.takes_cards) takers.push_back(&party);
  }
  std::ranges::stable_sort(takers, std::greater(), &Party::work);
  uint64_t held = 0;
  for (uint32_t card = 0, turn = 0; card < card_bytes.size() && !takers.empty(); ++card) {
    const auto has_it = [&](const Tenant& tenant) {
      return tenant.cards && std::ranges::count(*tenant.cards, card) != 0;
    };
    if (card_bytes[card] == 0 || std::ranges::any_of(tenants, has_it)) continue;
    Party& party = *takers[turn % takers.size()];
    party.cards.push_back(card);
    held += card_bytes[card];
    if (held < party.bytes) continue;
    held = 0;
    ++turn;
  }
}

}  // namespace

node::Topology with_only(node::Topology topology, const node::CpuList& cpus) {
  for (node::Core& core : topology.cores)
    std::erase_if(core.cpus, [&](unsigned cpu) { return !std::ranges::binary_search(cpus, cpu); });
  std::erase_if(topology.cores, [](const node::Core& core) { return core.cpus.empty(); });
  return topology.confined_to(topology.usable_nodes());
}

std::vector<Seat> assign_seats(const node::Topology& topology, std::span<const Tenant> tenants,
                               std::span<const uint64_t> card_bytes, size_t most_loaded) {
  std::vector<size_t> order(tenants.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t index) { return !tenants[index].nodes.empty(); });
  std::ranges::stable_sort(order, {}, [&](size_t index) { return tenants[index].work; });
  std::vector<Party> parties;
  if (!order.empty()) {
    const node::Topology untold = untold_part(topology, tenants);
    parties = form_parties(untold, tenants, order, most_loaded);
    deal_cores(untold, tenants, parties);
  }
  for (size_t index = 0; index < tenants.size(); ++index) {
    if (tenants[index].nodes.empty()) continue;
    parties.emplace_back().add(index, tenants[index]);
    parties.back().own = topology.confined_to(tenants[index].nodes);
  }
  deal_cards(tenants, card_bytes, parties);

  std::vector<Seat> seats(tenants.size());
  for (const Party& party : parties) {
    for (const size_t index : party.tenants) {
      const Tenant& tenant = tenants[index];
      seats[index] = {party.own.cpus(),
                      tenant.cards.value_or(tenant.takes_cards ? party.cards : std::vector<uint32_t>())};
    }
  }
  return seats;
}

}  // namespace numoe::launch
