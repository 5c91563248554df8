#include "engine/forecast/planner.h"

#include <cmath>
#include <numeric>

#include "node/topology.h"

namespace numoe::engine {
namespace {

/// The usual placement stays unless another is this much faster, since forecasts are not exact.
constexpr double kLeastGain = 1.03;
constexpr size_t kMostRebalancings = 12;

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
      join(rank, fmt::format("NUMA node {} of {}", node::format_list(as_span(own.nodes())), own.host()),
           own.node_free_bytes());
    join(rank, own.host(), own.host_free_bytes());
  }
  return pools;
}

/// How many usual requests a rank would serve in a second, for each weight of the model.
double capacity_of(const control::Resources& rank) {
  constexpr Request kRequest;
  return 1 / (static_cast<double>(kRequest.answer_tokens) / rank.speeds().bytes() +
              static_cast<double>(kRequest.prompt_tokens) / rank.speeds().multiply_adds());
}

std::vector<bool> choices(std::optional<bool> wish, bool matters) {
  return wish || !matters ? std::vector{wish.value_or(false)} : std::vector{false, true};
}

class Planner {
 public:
  Planner(const gguf::ModelFile& file, const Hardware& hardware, const Wishes& wishes)
      : file_(file), hardware_(hardware), wishes_(wishes), pools_(list_pools(hardware)) {}

  /// Moves shares away from memory that is too full.
  [[nodiscard]] Proposal balance(const control::Load& load) const {
    std::vector<double> capacities = wishes_.proportions;
    for (size_t rank = capacities.size(); rank < hardware_.ranks.size(); ++rank)
      capacities.push_back(capacity_of(hardware_.ranks[rank]));
    Proposal first = assess(with_capacities(load, capacities));
    if (!wishes_.proportions.empty() || !has_room_in_all(first.forecast)) return first;
    Proposal latest = first;
    for (size_t round = 0; round < kMostRebalancings && !latest.shortage.empty(); ++round) {
      relieve(latest.forecast, capacities);
      latest = assess(with_capacities(load, capacities));
    }
    return latest.shortage.empty() ? latest : first;
  }

  /// Lengthens the context of a proposal that fits, as far towards `wanted` as memory allows.
  [[nodiscard]] Proposal lengthen(Proposal fitting, uint64_t wanted) const {
    control::Load load = fitting.load;
    for (load.set_context(wanted); load.context() > fitting.load.context();
         load.set_context(load.context() / 4 * 3)) {
      if (Proposal longer = assess(load); longer.shortage.empty()) return longer;
    }
    return fitting;
  }

 private:
  static control::Load with_capacities(control::Load load, std::span<const double> capacities) {
    constexpr double kLargest = 1e6;
    for (const double capacity : capacities)
      load.add_capacities(
          static_cast<uint64_t>(std::llround(capacity / std::ranges::max(capacities) * kLargest)));
    return load;
  }

  [[nodiscard]] Proposal assess(const control::Load& load) const {
    Proposal proposal{load, forecast(file_, load, hardware_, {})};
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

  void relieve(const Forecast& forecast, std::vector<double>& capacities) const {
    // Shares move in whole heads and layers, so aiming at the limit itself would only creep towards it.
    constexpr double kOvershoot = 0.97;
    std::vector<double> factors(capacities.size(), 1);
    for (const Pool& pool : pools_) {
      const double fill =
          static_cast<double>(pool.needed_bytes(forecast)) / static_cast<double>(pool.free_bytes);
      for (const size_t rank : pool.ranks)
        factors[rank] = std::min(factors[rank], fill > 1 ? kOvershoot / fill : 1);
    }
    std::ranges::transform(capacities, factors, capacities.begin(), std::multiplies());
  }

  const gguf::ModelFile& file_;
  const Hardware& hardware_;
  const Wishes& wishes_;
  std::vector<Pool> pools_;
};

}  // namespace

std::vector<Proposal> propose(const gguf::ModelFile& file, const control::Load& load,
                              const Hardware& hardware, const Wishes& wishes) {
  const Planner planner(file, hardware, wishes);
  const bool has_choice = hardware.ranks.size() > 1 && !load.has_gpu();
  control::Load trial = load;
  trial.set_context(std::min<uint64_t>(load.context(), wishes.least_context));
  std::vector<Proposal> proposals;
  for (const bool by_layer : choices(wishes.split_by_layer, has_choice && hardware.hosts.size() > 1)) {
    trial.set_teams(by_layer ? static_cast<uint32_t>(hardware.hosts.size()) : 1);
    const bool has_teamwork = has_choice && trial.teams() < hardware.ranks.size();
    for (const bool on_coordinator : choices(wishes.attention_on_coordinator, has_teamwork)) {
      for (const bool whole : choices(wishes.whole_experts, has_teamwork)) {
        trial.set_attention_on_coordinator(on_coordinator);
        trial.set_whole_experts(whole);
        proposals.push_back(planner.balance(trial));
      }
    }
  }

  const auto best = std::ranges::min_element(proposals, {}, [&](const Proposal& proposal) {
    const double seconds =
        proposal.forecast.seconds_for({}) / (&proposal == &proposals.front() ? kLeastGain : 1);
    return proposal.shortage.empty() ? seconds : INFINITY;
  });
  std::rotate(proposals.begin(), best, best + 1);
  if (proposals[0].shortage.empty()) proposals[0] = planner.lengthen(std::move(proposals[0]), load.context());
  return proposals;
}

}  // namespace numoe::engine
