#include "launch/commands/bench_report.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/text.h"
#include "base/units.h"
#include "engine/load/keys.h"
#include "launch/output.h"

namespace numoe::launch {
namespace {

using Record = nlohmann::ordered_json;

constexpr std::string_view kRowFormat =
    "| {:<22} | {:>10} | {:>9} | {:>5} | {:>7} | {:>5} | {:<11} | {:<7} | {:>15} | {:>16} | {:>20} |\n";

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

std::string name_of(const BenchTest& test) {
  std::string name = test.prompt_tokens != 0 ? fmt::format("pp{}", test.prompt_tokens) : "";
  if (test.generated_tokens != 0)
    name += fmt::format("{}tg{}", name.empty() ? "" : "+", test.generated_tokens);
  if (test.sequences != 1) name += fmt::format(" x {}", test.sequences);
  return test.depth != 0 ? fmt::format("{} @ d{}", name, test.depth) : name;
}

Record record_of(const gguf::ModelFile& file, const LoadedModel& model, const BenchTest& test,
                 const BenchResult& result) {
  const Rates rates = rates_of(test.tokens(), result.seconds);
  const double reached = static_cast<double>(result.weight_bytes) /
                         std::accumulate(result.seconds.begin(), result.seconds.end(), 0.0);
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
          {"test", name_of(test)},
          {"avg_ts", rates.mean},
          {"stddev_ts", rates.deviation},
          {"weights_gbs", reached / 1e9},
          {"bandwidth_gbs", result.bandwidth / 1e9},
          {"bandwidth_share", reached / result.bandwidth},
          {"samples_ts", rates.samples}};
}

std::string table_row(const Record& record) {
  const auto text = [&](const char* key) { return record[key].get<std::string>(); };
  const auto number = [&](const char* key) { return record[key].get<double>(); };
  const auto count = [&](const char* key) { return record[key].get<uint64_t>(); };
  return fmt::format(kRowFormat, text("model_type"), format_bytes(count("model_size")),
                     fmt::format("{:.2f} B", number("model_n_params") / 1e9), count("n_ranks"),
                     count("n_threads"), count("n_ubatch"), text("attention"), text("experts"), text("test"),
                     fmt::format("{:.2f} ± {:.2f}", number("avg_ts"), number("stddev_ts")),
                     fmt::format("{:.1f} ({:.0f}% of {:.1f})", number("weights_gbs"),
                                 100 * number("bandwidth_share"), number("bandwidth_gbs")));
}

std::string table_heading() {
  return fmt::format(kRowFormat, "model", "size", "params", "ranks", "threads", "-ub", "attention", "experts",
                     "test", "t/s", "GB/s") +
         fmt::format(kRowFormat, "---", "---:", "---:", "---:", "---:", "---:", "---", "---",
                     "---:", "---:", "---:");
}

std::string csv_cell(const Record& value) {
  if (!value.is_string()) return value.dump();
  const auto& text = value.get_ref<const std::string&>();
  // A spreadsheet would run a file name that starts so as a formula.
  const bool looks_like_formula = text.find_first_of("=+-@\t\r") == 0;
  return fmt::format(R"("{}{}")", looks_like_formula ? "'" : "", replace_all(text, R"(")", R"("")"));
}

std::string csv_lines(Record record, bool with_heading) {
  record.erase("samples_ts");
  std::vector<std::string> names;
  std::vector<std::string> cells;
  for (const auto& item : record.items()) {
    names.push_back(item.key());
    cells.push_back(csv_cell(item.value()));
  }
  return fmt::format("{}{}\n", with_heading ? fmt::format("{}\n", fmt::join(names, ",")) : "",
                     fmt::join(cells, ","));
}

}  // namespace

void BenchReport::add(const LoadedModel& model, const BenchTest& test, const BenchResult& result) {
  const Record record = record_of(file_, model, test, result);
  const bool is_first = !std::exchange(has_heading_, true);
  if (format_ == "json")
    json_results_.push_back(record.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
  if (format_ == "csv") print_result(csv_lines(record, is_first));
  if (format_ == "md") print_result((is_first ? table_heading() : "") + table_row(record));
}

void BenchReport::finish() const {
  if (format_ == "json") print_result(fmt::format("[\n{}\n]\n", fmt::join(json_results_, ",\n")));
}

}  // namespace numoe::launch
