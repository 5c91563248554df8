#include "launch/commands/bench_report.h"

#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "base/units.h"
#include "engine/load/keys.h"
#include "launch/experiments/units.h"
#include "launch/output.h"

namespace numoe::launch {
namespace {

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
  return fmt::format("{} {}", engine::Keys(file.metadata()).architecture(), file.types_by_bytes().front().type);
}

std::string name_of(const BenchTest& test) {
  std::string name = test.prompt_tokens != 0 ? fmt::format("pp{}", test.prompt_tokens) : "";
  if (test.generated_tokens != 0)
    name += fmt::format("{}tg{}", name.empty() ? "" : "+", test.generated_tokens);
  if (test.verified_tokens != 1) name += fmt::format(" by {}", test.verified_tokens);
  if (test.sequences != 1) name += fmt::format(" x {}", test.sequences);
  return test.depth != 0 ? fmt::format("{} @ d{}", name, test.depth) : name;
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

/// Adds columns to each line of the table.
std::string with_link_columns(const std::string& lines,
                              std::initializer_list<std::array<std::string, 3>> cells) {
  std::string result;
  std::istringstream stream(lines);
  for (const auto& [split, link, forecast] : cells) {
    std::string line;
    std::getline(stream, line);
    result += fmt::format("{} {:<5} | {:<20} | {:>8} |\n", line, split, link, forecast);
  }
  return result;
}

std::string row_with_link(const Record& record) {
  const Record& gbits = record["link_gbits"];
  const comm::EmulatedLink link{record["link_latency_us"].get<double>() / 1e6,
                                record["link_jitter_us"].get<double>() / 1e6,
                                gbits.is_null() ? 0 : gbits.get<double>() * 1e9 / 8};
  const Record& forecast = record["forecast_ts"];
  return with_link_columns(table_row(record),
                           {{record["split_mode"], describe_link(link),
                             forecast.is_null() ? "" : fmt::format("{:.2f}", forecast.get<double>())}});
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

BenchReport::BenchReport(const BenchOptions& options)
    : format_(options.output),
      shows_links_(!options.engine.links.all().empty() || options.split_modes.size() > 1),
      passes_on_(std::getenv(kSweptRanksVariable) != nullptr),
      report_(passes_on_ ? "" : options.report_file, options.trace_file) {}

void BenchReport::take(const Record& record) {
  if (passes_on_) return print_result(coordinator::to_text(record) + '\n');
  if (record.contains("probe")) return report_.set_probe(record["probe"]);
  report_.add(record);
  const bool is_first = !std::exchange(has_heading_, true);
  if (format_ == "json") {
    std::string text = record.dump(2, ' ', false, Record::error_handler_t::replace);
    // The closing brace waits for the rest of its line; see mpirun_holds_unfinished_lines.
    text.pop_back();
    print_result((is_first ? "[\n" : "},\n") + text);
  }
  if (format_ == "csv") print_result(csv_lines(record, is_first));
  if (format_ != "md") return;
  if (is_first)
    print_result(shows_links_ ? with_link_columns(table_heading(),
                                                  {{"split", "link", "forecast"}, {"---", "---", "---:"}})
                              : table_heading());
  print_result(shows_links_ ? row_with_link(record) : table_row(record));
}

void BenchReport::finish() const {
  if (format_ == "json" && has_heading_) print_result("}\n]\n");
}

}  // namespace numoe::launch
