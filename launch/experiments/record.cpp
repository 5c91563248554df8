#include "launch/experiments/record.h"

#include <cmath>
#include <numeric>

#include "engine/load/keys.h"

namespace numoe::launch {
namespace {

struct Rates {
  std::vector<double> samples;
  double mean = 0;
  double deviation = 0;
};

Rates rates_of(size_t tokens, std::span<const double> seconds) {
  Rates rates;
  const auto count = static_cast<double>(seconds.size());
  for (const double sample : seconds) rates.samples.push_back(static_cast<double>(tokens) / sample);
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

}  // namespace

Record describe_test(const gguf::ModelFile& file, const LoadedModel& model, const BenchTest& test) {
  const control::Link link = model.hardware.hosts.size() > 1 ? model.load.link() : control::Link();
  return {{"model_filename", file.name()},
          {"model_type", model_type(file)},
          {"model_size", file.weight_bytes()},
          {"model_n_params", file.parameter_count()},
          {"kernels", model.kernels()},
          {"n_ranks", model.reports.size()},
          {"n_threads", model.threads()},
          {"n_ubatch", model.load.max_step_tokens()},
          {"attention", attention_of(model.load)},
          {"experts", experts_of(model.load)},
          {"split_mode", split_mode_of(model.load)},
          {"n_gpu_layers", model.load.gpu().layers()},
          {"n_gpu_expert_layers", model.load.gpu().resident_layers_size()},
          {"type_k", model.load.key_type()},
          {"type_v", model.load.value_type()},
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
  const Rates rates = rates_of(test.tokens(), result.seconds);
  const auto tokens = static_cast<double>(test.tokens());
  const double reached = static_cast<double>(result.weight_bytes) /
                         std::accumulate(result.seconds.begin(), result.seconds.end(), 0.0);
  return {{"avg_ts", rates.mean},
          {"stddev_ts", rates.deviation},
          {"weights_gbs", reached / 1e9},
          {"bandwidth_gbs", result.bandwidth / 1e9},
          {"bandwidth_share", reached / result.bandwidth},
          {"joules_per_token", known(result.joules / tokens / static_cast<double>(result.seconds.size()))},
          {"forecast_ts", known(tokens / result.forecast_seconds)},
          {"is_auto_choice", result.is_auto_choice},
          {"samples_ts", rates.samples}};
}

}  // namespace numoe::launch
