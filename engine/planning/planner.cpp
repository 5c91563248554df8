#include "engine/planning/planner.h"

#include <cmath>
#include <numeric>
#include <set>

#include "engine/protocol/messages.h"
#include "node/topology.h"

namespace numoe::engine {
namespace {

/// The usual placement stays unless another is this much faster, since forecasts are not exact.
constexpr double kLeastGain = 1.03;
/// One rank has no exchanges at all, so it may win although half of the ranks lose a little.
constexpr double kHopelessLoss = 1.25;
constexpr size_t kMostRebalancings = 12;
constexpr uint32_t kLeastPipelinedTokens = 128;

/// Some ranks, and the memory that they draw on together.
struct Pool {
  std::string name;
  uint64_t free_bytes;
  std::vector<size_t> ranks = {};

  [[nodiscard]] uint64_t sum(const Forecast& forecast,
                             FunctionRef<uint64_t(const RankForecast&)> bytes_of) const {
    uint64_t bytes = 0;
    for (const size_t rank : ranks) bytes += bytes_of(forecast.ranks[rank]);
    return bytes;
  }
  [[nodiscard]] uint64_t needed_bytes(const Forecast& forecast) const {
    return sum(forecast, [](const RankForecast& rank) { return rank.bytes(); });
  }
};

std::vector<Pool> list_pools(const Hardware& hardware) {
  std::vector<Pool> pools;
  const auto join = [&](size_t rank, const std::string& name, uint64_t free_bytes) {
    const auto found = std::ranges::find(pools, name, &Pool::name);
    (found != pools.end() ? *found : pools.emplace_back(Pool{name, free_bytes})).ranks.push_back(rank);
  };
  for (size_t rank = 0; rank < hardware.ranks.size(); ++rank) {
    const control::Resources& own = hardware.ranks[rank];
    if (!own.nodes().empty())
      join(rank,
           fmt::format("NUMA node {} of {}", node::format_list(control::as_span(own.nodes())), own.host()),
           own.node_free_bytes());
    join(rank, own.host(), own.host_free_bytes());
  }
  return pools;
}

/// Infinite if it does not fit.
double seconds_of(const Proposal& proposal) {
  return proposal.shortage.empty() ? proposal.forecast.seconds_for({}) : INFINITY;
}

std::vector<uint64_t> as_capacities(std::span<const double> proportions) {
  constexpr double kLargest = 1e6;
  std::vector<uint64_t> capacities;
  for (const double proportion : proportions)
    capacities.push_back(
        static_cast<uint64_t>(std::llround(proportion / std::ranges::max(proportions) * kLargest)));
  return capacities;
}

std::vector<bool> choices(bool is_open, bool fixed) {
  return is_open ? std::vector{false, true} : std::vector{fixed};
}

/// Ranks on one node share its memory and cores, and hosts were listed to be used.
bool may_leave_ranks_idle(const control::Load& load, const Hardware& hardware) {
  std::set<uint32_t> nodes;
  for (const control::Resources& rank : hardware.ranks)
    nodes.insert(rank.nodes().begin(), rank.nodes().end());
  return !load.has_attention_on_coordinator() && !load.has_whole_experts() && !load.has_split_by_layer() &&
         load.proportions().empty() && hardware.hosts.size() == 1 && nodes.size() >= hardware.ranks.size();
}

class Planner {
 public:
  Planner(const ModelFiles& files, const Hardware& hardware)
      : files_(files), hardware_(hardware), pools_(list_pools(hardware)) {}

  /// Prefill wants shares that follow the ranks' cores, and decode ones that follow their memory channels.
  [[nodiscard]] Proposal share_out(const control::Load& load) const {
    if (!load.proportions().empty()) return assess(load, control::as_span(load.proportions()));
    std::vector<double> multiplying;
    std::vector<double> reading;
    for (const control::Resources& rank : hardware_.ranks) {
      multiplying.push_back(rank.speeds().multiply_adds());
      reading.push_back(rank.speeds().bytes());
    }
    Proposal for_prefill = balance(load, multiplying);
    if (as_capacities(reading) == as_capacities(multiplying)) return for_prefill;
    return std::ranges::min(for_prefill, balance(load, reading), {}, seconds_of);
  }

  /// The usual placement on the first half of the ranks, then a quarter and so on, where that is faster. A
  /// small model gains less from a socket than its exchanges cost.
  void add_with_fewer_ranks(std::vector<Proposal>& proposals) const {
    control::Load load = proposals[0].load;
    double seconds = seconds_of(proposals[0]);
    for (size_t used = hardware_.ranks.size() / 2; used != 0; used /= 2) {
      load.clear_proportions();
      for (size_t rank = 0; rank < hardware_.ranks.size(); ++rank)
        load.add_proportions(rank < used ? hardware_.ranks[rank].speeds().multiply_adds() : 0);
      Proposal fewer = share_out(load);
      if (!(seconds_of(fewer) < kHopelessLoss * seconds)) return;
      if (seconds_of(fewer) < seconds) seconds = seconds_of(proposals.emplace_back(std::move(fewer)));
    }
  }

  /// Small steps fill a pipeline sooner, but each fetches its experts again.
  [[nodiscard]] Proposal size_steps(Proposal best) const {
    for (control::Load load = best.load;
         load.teams() > 1 && load.least_pipelined_tokens() < Workload().prompt_tokens;) {
      load.set_least_pipelined_tokens(2 * load.least_pipelined_tokens());
      best = std::ranges::min(best, assess(load), {}, seconds_of);
    }
    return best;
  }

  /// Lengthens the context of a proposal that fits, as far towards `wanted` as memory allows at its speed.
  [[nodiscard]] Proposal lengthen(Proposal fitting, uint64_t wanted) const {
    if (fitting.load.context() == wanted) return fitting;
    control::Load load = fitting.load;
    load.set_context(wanted);
    if (Proposal whole = share_out(load); seconds_of(whole) < kLeastGain * seconds_of(fitting)) return whole;
    for (; load.context() > fitting.load.context(); load.set_context(load.context() / 4 * 3)) {
      if (Proposal longer = assess(load); longer.shortage.empty()) return longer;
    }
    return fitting;
  }

 private:
  /// Moves shares away from memory that is too full.
  [[nodiscard]] Proposal balance(const control::Load& load, std::vector<double> proportions) const {
    Proposal latest = assess(load, proportions);
    if (!has_room_in_all(latest.forecast)) return latest;
    for (size_t round = 0; round < kMostRebalancings && !latest.shortage.empty(); ++round) {
      relieve(latest.forecast, proportions);
      latest = assess(load, proportions);
    }
    return latest;
  }

  [[nodiscard]] Proposal assess(control::Load load, std::span<const double> proportions) const {
    const std::vector<uint64_t> capacities = as_capacities(proportions);
    load.mutable_capacities()->Assign(capacities.begin(), capacities.end());
    return assess(load);
  }

  [[nodiscard]] Proposal assess(const control::Load& load) const {
    Proposal proposal{load, forecast(files_, load, hardware_, {})};
    const auto short_pool = std::ranges::find_if(
        pools_, [&](const Pool& pool) { return pool.needed_bytes(proposal.forecast) > pool.free_bytes; });
    if (short_pool == pools_.end()) return proposal;
    const auto sum = [&](uint64_t RankForecast::*bytes) {
      return format_bytes(
          short_pool->sum(proposal.forecast, [&](const RankForecast& rank) { return rank.*bytes; }));
    };
    proposal.shortage = fmt::format("{} of weights, {} of cache and {} of buffers on {}, which has {} free",
                                    sum(&RankForecast::weight_bytes), sum(&RankForecast::cache_bytes),
                                    sum(&RankForecast::scratch_bytes), short_pool->name,
                                    format_bytes(short_pool->free_bytes));
    if (const uint64_t kept = hardware_.ranks[short_pool->ranks[0]].kept_bytes(); kept != 0)
      proposal.shortage +=
          fmt::format(" beside {} of kept weights, which numoe weights free releases", format_bytes(kept));
    return proposal;
  }

  [[nodiscard]] bool has_room_in_all(const Forecast& forecast) const {
    std::vector<double> room(hardware_.ranks.size(), INFINITY);
    double weights = 0;
    for (const Pool& pool : pools_) {
      for (const size_t rank : pool.ranks)
        room[rank] = std::min(room[rank], static_cast<double>(pool.free_bytes));
    }
    for (const RankForecast& rank : forecast.ranks) weights += static_cast<double>(rank.weight_bytes);
    return room.size() > 1 && weights < std::reduce(room.begin(), room.end());
  }

  void relieve(const Forecast& forecast, std::vector<double>& proportions) const {
    // Shares move in whole heads and layers, so aiming at the limit itself would only creep towards it.
    constexpr double kOvershoot = 0.97;
    constexpr double kLeastFactor = 1e-3;  // Where nothing is free.
    std::vector<double> factors(proportions.size(), 1);
    for (const Pool& pool : pools_) {
      const double fill =
          static_cast<double>(pool.needed_bytes(forecast)) / static_cast<double>(pool.free_bytes);
      for (const size_t rank : pool.ranks)
        factors[rank] = std::min(factors[rank], fill > 1 ? std::max(kOvershoot / fill, kLeastFactor) : 1);
    }
    std::ranges::transform(proportions, factors, proportions.begin(), std::multiplies());
  }

  const ModelFiles& files_;
  const Hardware& hardware_;
  std::vector<Pool> pools_;
};

}  // namespace

std::vector<Proposal> propose(const ModelFiles& files, const control::Load& load, const Hardware& hardware) {
  const Planner planner(files, hardware);
  const bool has_choice = hardware.ranks.size() > 1 && !load.has_gpu();
  control::Load trial = load;
  if (load.least_context() != 0) trial.set_context(std::min(load.context(), load.least_context()));
  trial.set_least_pipelined_tokens(kLeastPipelinedTokens);
  std::vector<Proposal> proposals;
  for (const bool by_layer : choices(has_choice && hardware.hosts.size() > 1 && !load.has_split_by_layer(),
                                     load.split_by_layer())) {
    trial.set_teams(by_layer ? static_cast<uint32_t>(hardware.hosts.size()) : 1);
    const auto first = std::ssize(proposals);
    const bool has_teamwork = has_choice && trial.teams() < hardware.ranks.size();
    for (const bool on_coordinator :
         choices(has_teamwork && !load.has_attention_on_coordinator(), load.attention_on_coordinator())) {
      for (const bool whole : choices(has_teamwork && !load.has_whole_experts(), load.whole_experts())) {
        trial.set_attention_on_coordinator(on_coordinator);
        trial.set_whole_experts(whole);
        proposals.push_back(planner.share_out(trial));
      }
    }
    const auto fastest = std::ranges::min_element(proposals.begin() + first, proposals.end(), {}, seconds_of);
    if (fastest->shortage.empty()) *fastest = planner.size_steps(std::move(*fastest));
  }
  if (has_choice && may_leave_ranks_idle(load, hardware)) planner.add_with_fewer_ranks(proposals);

  const auto best = std::ranges::min_element(proposals, {}, [&](const Proposal& proposal) {
    return seconds_of(proposal) / (&proposal == &proposals.front() ? kLeastGain : 1);
  });
  std::rotate(proposals.begin(), best, best + 1);
  if (proposals[0].shortage.empty()) proposals[0] = planner.lengthen(std::move(proposals[0]), load.context());
  return proposals;
}

}  // namespace numoe::engine
