#include "tools/experiments/trace.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <numeric>

#include "coordinator/loading/hardware.h"
#include "engine/blocks/observer.h"

namespace numoe::tools {
namespace {

using engine::Phase;

/// By Phase, with "waiting" in place of idle.
constexpr std::array kPhaseNames{"waiting", "vocabulary", "attention", "experts", "exchange"};
constexpr size_t kWaiting = 0;

/// Of the steps of one kind, summed over the ranks.
struct Spending {
  size_t tokens = 0;
  std::array<double, kPhaseNames.size()> nanoseconds{};
};

class TraceBuilder {
 public:
  explicit TraceBuilder(Observations ranks) : ranks_(ranks) {
    for (const control::Observation& rank : ranks)
      origin_ = rank.times().empty() ? origin_ : std::min(origin_, rank.times(0));
    for (size_t rank = 0; rank < ranks.size(); ++rank) add_rank(rank);
  }

  [[nodiscard]] Record summary() const {
    Record result = Record::object();
    for (const auto& [kind, spending] : spendings_) {
      const double total = std::reduce(spending.nanoseconds.begin(), spending.nanoseconds.end());
      result[kind] = {
          {"tokens", spending.tokens},
          {"seconds_per_token", total / 1e9 / static_cast<double>(spending.tokens * ranks_.size())}};
      for (size_t phase = 0; phase < kPhaseNames.size(); ++phase)
        result[kind][kPhaseNames[phase]] = spending.nanoseconds[phase] / total;
    }
    return result;
  }

  std::vector<std::string> events;

 private:
  void add_rank(size_t rank) {
    const control::Observation& own = ranks_[rank];
    events.push_back(fmt::format(
        R"({{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {1}"}}}})", rank + 1, rank));
    for (int step = 0, mark = 0; step < own.step_tokens_size(); ++step, ++mark) {
      const std::string kind = own.step_tokens(step) == own.step_outputs(step) ? "decode" : "prefill";
      Spending& spending = spendings_[kind];
      if (rank == 0) spending.tokens += own.step_tokens(step);
      int last = mark;
      while (static_cast<Phase>(own.phases(last)) != Phase::kIdle) ++last;
      add_event(rank, kind, own.times(mark), own.times(last), "tokens", own.step_tokens(step));
      for (; mark < last; ++mark) add_phase(rank, mark, spending);
    }
  }

  void add_phase(size_t rank, int mark, Spending& spending) {
    const control::Observation& own = ranks_[rank];
    const int64_t end = own.times(mark + 1);
    // An exchange is only waiting until the last rank has come to it.
    int64_t all_there = own.times(mark);
    for (const control::Observation& other : ranks_) {
      if (static_cast<Phase>(own.phases(mark)) == Phase::kExchange)
        all_there = std::min(end, std::max(all_there, other.times(mark)));
    }
    const auto add = [&](size_t phase, int64_t from, int64_t to) {
      spending.nanoseconds[phase] += static_cast<double>(to - from);
      if (to > from) add_event(rank, kPhaseNames[phase], from, to, "layer", own.layers(mark));
    };
    add(kWaiting, own.times(mark), all_there);
    add(own.phases(mark), all_there, end);
  }

  void add_event(size_t rank, std::string_view name, int64_t from, int64_t to, std::string_view key,
                 uint32_t value) {
    events.push_back(fmt::format(
        R"({{"ph":"X","name":"{0}","pid":{1},"tid":{1},"ts":{2:.3f},"dur":{3:.3f},"args":{{"{4}":{5}}}}})",
        name, rank + 1, static_cast<double>(from - origin_) / 1e3, static_cast<double>(to - from) / 1e3, key,
        value));
  }

  Observations ranks_;
  int64_t origin_ = INT64_MAX;
  std::map<std::string, Spending, std::greater<>> spendings_;
};

}  // namespace

void write_trace(Observations ranks, const std::string& path) {
  const TraceBuilder trace(ranks);
  Record about = describe_setting();
  about["summary"] = trace.summary();
  write_whole(path, fmt::format("{{\"metadata\":{},\n\"traceEvents\":[\n{}\n]}}\n",
                                coordinator::to_text(about), fmt::join(trace.events, ",\n")));
  if (ranks[0].is_cut())
    spdlog::warn("the trace was full after {} steps; run fewer tokens to see them all",
                 ranks[0].step_tokens_size());
  for (const auto& [kind, shares] : about["summary"].items()) {
    const auto percent = [&all = shares](const char* phase) { return 100 * all[phase].get<double>(); };
    spdlog::info(
        "a token of {} takes {}: attention {:.1f}%, experts {:.1f}%, vocabulary {:.1f}%, exchange {:.1f}%, "
        "waiting for the slowest rank {:.1f}%",
        kind, coordinator::format_seconds(shares["seconds_per_token"]), percent("attention"),
        percent("experts"), percent("vocabulary"), percent("exchange"), percent("waiting"));
  }
}

Record describe_use(Observations ranks) {
  std::vector<std::vector<uint64_t>> choices;
  Record seconds = Record::array();
  for (const control::Observation& rank : ranks) {
    seconds.push_back(std::vector(rank.layer_seconds().begin(), rank.layer_seconds().end()));
    choices.resize(std::max(choices.size(), static_cast<size_t>(rank.expert_use_size())));
    for (size_t layer = 0; const auto& use : rank.expert_use()) {
      if (!use.choices().empty()) choices[layer].assign(use.choices().begin(), use.choices().end());
      ++layer;
    }
  }
  return {{"expert_use", choices}, {"rank_seconds", seconds}};
}

}  // namespace numoe::tools
