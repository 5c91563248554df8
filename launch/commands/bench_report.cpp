#include "launch/commands/bench_report.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "engine/load/keys.h"
#include "launch/output.h"

namespace numoe::launch {
namespace {

constexpr std::string_view kRowFormat =
    "| {:<22} | {:>10} | {:>9} | {:>5} | {:>7} | {:>5} | {:<11} | {:<7} | {:>7} | {:>16} |\n";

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
  std::map<std::string_view, uint64_t> bytes;
  for (const auto& [name, tensor] : file.tensors()) bytes[tensor.type->name] += tensor.bytes();
  const auto commonest = std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; });
  return fmt::format("{} {}", engine::Keys(file.metadata()).architecture(), commonest->first);
}

}  // namespace

void BenchReport::add(const LoadedModel& model, const BenchTest& test, std::span<const double> seconds) {
  const Rates rates = rates_of(test.tokens(), seconds);
  if (as_json_) {
    const nlohmann::ordered_json result{{"model_filename", file_.name()},
                                        {"model_type", model_type(file_)},
                                        {"model_size", file_.weight_bytes()},
                                        {"model_n_params", file_.parameter_count()},
                                        {"kernels", model.reports[0].instruction_set()},
                                        {"n_ranks", model.reports.size()},
                                        {"n_threads", model.threads()},
                                        {"n_ubatch", model.load.max_step_tokens()},
                                        {"attention", model.attention()},
                                        {"experts", model.experts()},
                                        {"type_k", model.load.key_type()},
                                        {"type_v", model.load.value_type()},
                                        {"n_prompt", test.prompt_tokens},
                                        {"n_gen", test.generated_tokens},
                                        {"avg_ts", rates.mean},
                                        {"stddev_ts", rates.deviation},
                                        {"samples_ts", rates.samples}};
    json_results_.push_back(result.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
    return;
  }
  if (!std::exchange(has_heading_, true)) {
    print_result(fmt::format(kRowFormat, "model", "size", "params", "ranks", "threads", "-ub", "attention",
                             "experts", "test", "t/s"));
    print_result(
        fmt::format(kRowFormat, "---", "---:", "---:", "---:", "---:", "---:", "---", "---", "---:", "---:"));
  }
  print_result(fmt::format(kRowFormat, model_type(file_), format_bytes(file_.weight_bytes()),
                           fmt::format("{:.2f} B", static_cast<double>(file_.parameter_count()) / 1e9),
                           model.reports.size(), model.threads(), model.load.max_step_tokens(),
                           model.attention(), model.experts(),
                           fmt::format("{}{}", test.prompt_tokens != 0 ? "pp" : "tg", test.tokens()),
                           fmt::format("{:.2f} ± {:.2f}", rates.mean, rates.deviation)));
}

void BenchReport::finish() const {
  if (as_json_) print_result(fmt::format("[\n{}\n]\n", fmt::join(json_results_, ",\n")));
}

}  // namespace numoe::launch
