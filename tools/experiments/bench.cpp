#include "tools/experiments/bench.h"

#include <cmath>
#include <map>
#include <numeric>

#include "base/stopwatch.h"
#include "coordinator/loading/loading.h"
#include "engine/load/keys.h"
#include "engine/sharding/plan.h"

namespace numoe::tools {
namespace {

struct Rates {
  std::vector<double> samples;
  double mean = 0;
  double deviation = 0;
};

Rates rates_of(std::vector<double> samples) {
  Rates rates{std::move(samples)};
  const auto count = static_cast<double>(rates.samples.size());
  for (const double rate : rates.samples) rates.mean += rate / count;
  for (const double rate : rates.samples)
    rates.deviation += (rate - rates.mean) * (rate - rates.mean) / std::max(1.0, count - 1);
  rates.deviation = std::sqrt(rates.deviation);
  return rates;
}

/// The family, and the type that most of the bytes have.
std::string model_type(const gguf::ModelFile& file) {
  return fmt::format("{} {}", engine::Keys(file.metadata()).architecture(),
                     file.types_by_bytes().front().type);
}

std::string name_of(const BenchTest& test) {
  std::string name = test.prompt_tokens != 0 ? fmt::format("pp{}", test.prompt_tokens) : "";
  if (test.generated_tokens != 0)
    name += fmt::format("{}tg{}", name.empty() ? "" : "+", test.generated_tokens);
  if (test.verified_tokens != 1) name += fmt::format(" by {}", test.verified_tokens);
  if (test.sequences != 1) name += fmt::format(" x {}", test.sequences);
  return test.depth != 0 ? fmt::format("{} @ d{}", name, test.depth) : name;
}

Record known(double value) { return value > 0 && std::isfinite(value) ? Record(value) : Record(); }

/// Adds what all ranks have read and used since the load, or with a `sign` of -1 subtracts it.
void add_totals(engine::Rank& ranks, int sign, BenchResult& result) {
  control::Measure request;
  request.set_counts_lost_time(true);
  result.ranks.resize(ranks.rank_count());
  for (size_t index = 0; const control::Measurement& rank : ranks.measure(request)) {
    BenchResult::OfRank& own = result.ranks[index++];
    own.exchange_seconds += sign * rank.waiting_seconds();
    own.lost_seconds += sign * rank.lost_seconds();
    own.bytes_received += sign * static_cast<double>(rank.bytes_received());
    own.barriers += sign * static_cast<double>(rank.barriers());
    result.weight_bytes += sign * static_cast<double>(rank.weight_bytes_read());
    result.joules += rank.joules() < 0 ? NAN : sign * rank.joules();
  }
}

/// Adds arrays of any depth, number by number.
void add_numbers(Record& sum, const Record& more) {
  if (!more.is_array())
    sum = more.is_number_integer() ? Record(sum.get<uint64_t>() + more.get<uint64_t>())
                                   : Record(sum.get<double>() + more.get<double>());
  for (size_t index = 0; more.is_array() && index < more.size(); ++index) {
    if (index < sum.size())
      add_numbers(sum[index], more[index]);
    else
      sum.push_back(more[index]);
  }
}

}  // namespace

// Random, since one token repeated would keep its experts in the CPU's cache.
std::vector<coordinator::Token> BenchTimer::random_tokens(size_t count) {
  const size_t vocabulary_size = model_.vocabulary_size();
  std::vector<coordinator::Token> tokens(count);
  for (coordinator::Token& token : tokens)
    token = static_cast<coordinator::Token>(random_() % vocabulary_size);
  return tokens;
}

void BenchTimer::rewind(coordinator::Slots& slots) const {
  const size_t depth = checkpoints_[0]->extent.length();
  for (size_t slot = 0; slot < checkpoints_.size(); ++slot)
    slots.rewind(slot, {depth, depth, checkpoints_[slot]});
}

void BenchTimer::fill_to_depth(const BenchTest& test) {
  const bool goes_on =
      checkpoints_.size() == test.sequences && checkpoints_[0]->extent.length() <= test.depth;
  if (goes_on && checkpoints_[0]->extent.length() == test.depth) return;
  size_t missing = 0;
  model_.on_own_thread([&](coordinator::Slots& slots) {
    // The last test's tokens are as good as any, so a sweep passes over the context only once.
    if (goes_on && slots.length(0) > test.depth) rewind(slots);
    for (size_t slot = 0; !goes_on && slot < slots.all().size(); ++slot) slots.erase(slot);
    missing = test.depth - slots.length(0);
  });
  checkpoints_.clear();
  session_.force(random_tokens(missing * test.sequences), test.sequences, missing);
  model_.on_own_thread([&](coordinator::Slots& /*slots*/) {
    for (size_t slot = 0; slot < test.sequences; ++slot)
      checkpoints_.push_back(std::make_shared<engine::Snapshot>(ranks_.save(slot, test.depth)));
  });
}

BenchResult BenchTimer::measure(const BenchTest& test, size_t repetitions) {
  BenchResult result;
  std::map<uint32_t, double> bandwidths{{1, 0}, {2, 0}, {4, 0}, {8, 0}};
  for (size_t repetition = 0; repetition < repetitions; ++repetition) {
    const std::vector<coordinator::Token> tokens = random_tokens(test.tokens());
    const Stopwatch clock;
    model_.on_own_thread([&](coordinator::Slots& slots) {
      rewind(slots);
      result.counted_seconds -= clock.seconds();
      add_totals(ranks_, -1, result);
    });
    result.seconds.push_back(
        session_.force(tokens, test.sequences, test.prompt_tokens, test.verified_tokens));
    model_.on_own_thread([&](coordinator::Slots& /*slots*/) {
      add_totals(ranks_, 1, result);
      result.counted_seconds += clock.seconds();
      // Bandwidth drifts on a shared machine, so it is measured beside every run.
      for (auto& [streams, sum] : bandwidths) {
        control::Measure request;
        request.set_read_streams(streams);
        for (const control::Measurement& rank : ranks_.measure(request)) sum += rank.bytes_per_second();
      }
    });
  }
  for (const auto& [streams, sum] : bandwidths)
    result.bandwidth = std::max(result.bandwidth, sum / static_cast<double>(repetitions));
  return result;
}

Record describe_test(const coordinator::ModelState& model, const BenchTest& test) {
  const gguf::ModelFile& file = model.file;
  size_t threads = 0;
  for (const control::RankReport& report : model.reports) threads += report.resources().threads();
  const control::Link link = model.hardware.hosts.size() > 1 ? model.load.link() : control::Link();
  return {{"model_filename", file.name()},
          {"model_type", model_type(file)},
          {"model_size", file.weight_bytes()},
          {"model_n_params", file.parameter_count()},
          {"kernels", model.reports[0].resources().instruction_set()},
          {"n_ranks", model.reports.size()},
          {"n_ranks_used", coordinator::ranks_in_use(model.load)},
          {"n_threads", threads},
          {"n_ubatch", model.load.max_step_tokens()},
          {"attention", coordinator::attention_of(model.load)},
          {"experts", coordinator::experts_of(model.load)},
          {"split_mode", coordinator::split_mode_of(model.load)},
          {"n_gpu_layers", engine::gpu_layer_count(model.load)},
          {"n_gpu_expert_layers", model.load.gpu().card_of_experts_size()},
          {"type_k", engine::cache_type(model.load.key_type()).name},
          {"type_v", engine::cache_type(model.load.value_type()).name},
          {"n_prompt", test.prompt_tokens},
          {"n_gen", test.generated_tokens},
          {"n_depth", test.depth},
          {"n_sequences", test.sequences},
          {"n_verify", test.verified_tokens},
          {"test", name_of(test)},
          {"n_hosts", model.hardware.hosts.size()},
          {"link_latency_us", std::round(link.latency() * 1e9) / 1e3},
          {"link_jitter_us", std::round(link.jitter() * 1e9) / 1e3},
          {"link_gbits", known(link.bytes_per_second() * 8 / 1e9)}};
}

Record describe_result(const BenchTest& test, const BenchResult& result) {
  const auto tokens = static_cast<double>(test.tokens());
  const auto repetitions = static_cast<double>(result.seconds.size());
  std::vector<double> samples;
  for (const double sample : result.seconds) samples.push_back(tokens / sample);
  const Rates rates = rates_of(samples);
  const double seconds = std::reduce(result.seconds.begin(), result.seconds.end());
  const double reached = result.weight_bytes / seconds;
  double exchange_share = 0;
  double lost_share = 0;
  std::vector<int64_t> bytes_received;
  std::vector<int64_t> barriers;
  for (const BenchResult::OfRank& rank : result.ranks) {
    exchange_share += rank.exchange_seconds / seconds / static_cast<double>(result.ranks.size());
    lost_share = std::max(lost_share, std::min(rank.lost_seconds / result.counted_seconds, 1.0));
    bytes_received.push_back(std::llround(rank.bytes_received / repetitions));
    barriers.push_back(std::llround(rank.barriers / repetitions));
  }
  return {{"avg_ts", rates.mean},
          {"stddev_ts", rates.deviation},
          {"weights_gbs", reached / 1e9},
          {"bandwidth_gbs", result.bandwidth / 1e9},
          {"bandwidth_share", reached / result.bandwidth},
          {"joules_per_token", known(result.joules / tokens / repetitions)},
          {"forecast_ts", known(tokens / result.forecast_seconds)},
          {"is_auto_choice", result.is_auto_choice},
          {"exchange_share", exchange_share},
          {"cpu_lost_share", lost_share},
          {"bytes_received", bytes_received},
          {"barriers", barriers},
          {"samples_ts", rates.samples}};
}

bool is_same_point(const Record& first, const Record& second) {
  // What describe_test writes comes first.
  for (const auto& item : first.items()) {
    if (item.key() == "avg_ts") break;
    if (item.value() != second[item.key()]) return false;
  }
  return true;
}

void merge_repetitions(Record& record, const Record& more) {
  std::vector<double> samples = record["samples_ts"];
  const auto earlier = static_cast<double>(samples.size());
  for (const Record& sample : more["samples_ts"]) samples.push_back(sample);
  for (const char* mean : {"weights_gbs", "bandwidth_gbs", "bandwidth_share", "joules_per_token",
                           "forecast_ts", "exchange_share", "cpu_lost_share"}) {
    if (record[mean].is_null() || more[mean].is_null()) continue;
    record[mean] = std::lerp(more[mean].get<double>(), record[mean].get<double>(),
                             earlier / static_cast<double>(samples.size()));
  }
  for (const char* sum : {"expert_use", "rank_seconds"}) {
    if (record.contains(sum)) add_numbers(record[sum], more[sum]);
  }
  const Rates rates = rates_of(std::move(samples));
  record.update({{"avg_ts", rates.mean}, {"stddev_ts", rates.deviation}, {"samples_ts", rates.samples}});
}

}  // namespace numoe::tools
