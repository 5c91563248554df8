#include "launch/commands/bench_report.h"

#include <spdlog/spdlog.h>

#include "base/units.h"
#include "coordinator/loading/hardware.h"
#include "launch/commands/commands.h"
#include "tools/experiments/bench.h"

namespace numoe::launch {
namespace {

using tools::Record;

std::string ranks_of(const Record& record) {
  const std::string all = record["n_ranks"].dump();
  return record["n_ranks_used"] == record["n_ranks"] ? all : record["n_ranks_used"].dump() + " of " + all;
}

comm::EmulatedLink link_of(const Record& record) {
  const Record& gbits = record["link_gbits"];
  return {record["link_latency_us"].get<double>() / 1e6, record["link_jitter_us"].get<double>() / 1e6,
          gbits.is_null() ? 0 : gbits.get<double>() * 1e9 / 8};
}

std::string name_setting(const Record& record) {
  const auto text = [&](const char* key) { return record[key].get<std::string>(); };
  return fmt::format("ranks {}, -t {}, -ub {}, {}, {}, {}{}", ranks_of(record), record["n_threads"].dump(),
                     record["n_ubatch"].dump(), text("split_mode"), text("attention"), text("experts"),
                     link_of(record).is_on() ? ", " + coordinator::describe_link(link_of(record)) : "");
}

struct Cell {
  std::string_view heading;
  size_t width;
  bool is_number;
  std::string text;
};
using Row = std::vector<Cell>;

/// Adds the options that are lists and have no column otherwise.
void add_listed(const BenchOptions& options, const Record& record, Row& row) {
  if (options.batch_tokens.size() > 1) row.push_back({"-b", 5, true, record["n_batch"].dump()});
  if (options.key_types.size() > 1) row.push_back({"-ctk", 4, false, record["type_k"]});
  if (options.value_types.size() > 1) row.push_back({"-ctv", 4, false, record["type_v"]});
  if (options.model_paths.size() > 1) row.push_back({"file", 20, false, record["model_filename"]});
}

/// For a warning.
std::string name_point(const BenchOptions& options, const Record& record) {
  Row listed;
  add_listed(options, record, listed);
  std::string setting = name_setting(record);
  for (const Cell& cell : listed) setting += fmt::format(", {} {}", cell.heading, cell.text);
  return fmt::format("{} ({})", record["test"].get<std::string>(), setting);
}

Row usual_row(const BenchOptions& options, const Record& record) {
  const auto number = [&](const char* key) { return record[key].get<double>(); };
  Row row{{"model", 22, false, record["model_type"]},
          {"size", 10, true, format_bytes(record["model_size"].get<uint64_t>())},
          {"params", 9, true, fmt::format("{:.2f} B", number("model_n_params") / 1e9)},
          {"ranks", 5, true, ranks_of(record)},
          {"threads", 7, true, record["n_threads"].dump()},
          {"-ub", 5, true, record["n_ubatch"].dump()},
          {"attention", 11, false, record["attention"]},
          {"experts", 7, false, record["experts"]},
          {"test", 15, true, record["test"]},
          {"t/s", 16, true, fmt::format("{:.2f} ± {:.2f}", number("avg_ts"), number("stddev_ts"))},
          {"GB/s", 20, true,
           fmt::format("{:.1f} ({:.0f}% of {:.1f})", number("weights_gbs"), 100 * number("bandwidth_share"),
                       number("bandwidth_gbs"))}};
  if (!options.links.all().empty() || options.split_modes.size() > 1) {
    row.push_back({"split", 5, false, record["split_mode"]});
    row.push_back({"link", 20, false, coordinator::describe_link(link_of(record))});
    row.push_back({"forecast", 8, true,
                   record["forecast_ts"].is_null() ? "" : fmt::format("{:.2f}", number("forecast_ts"))});
  }
  add_listed(options, record, row);
  return row;
}

/// As llama-sweep-bench has it.
Row sweep_row(const Record& prefill, const Record& decode) {
  const auto seconds = [](const Record& record, const char* tokens) {
    return fmt::format("{:.3f}", record[tokens].get<double>() / record["avg_ts"].get<double>());
  };
  const auto speed = [](const Record& record) {
    return fmt::format("{:.2f}", record["avg_ts"].get<double>());
  };
  return {{"PP", 5, true, prefill["n_prompt"].dump()},  {"TG", 6, true, decode["n_gen"].dump()},
          {"N_KV", 6, true, prefill["n_depth"].dump()}, {"T_PP s", 8, true, seconds(prefill, "n_prompt")},
          {"S_PP t/s", 8, true, speed(prefill)},        {"T_TG s", 8, true, seconds(decode, "n_gen")},
          {"S_TG t/s", 8, true, speed(decode)}};
}

/// In Markdown.
std::string table_lines(const Row& row, bool with_heading) {
  const auto line = [&](FunctionRef<std::string(const Cell&)> text_of) {
    std::string text = "|";
    for (const Cell& cell : row)
      text += cell.is_number ? fmt::format(" {:>{}} |", text_of(cell), cell.width)
                             : fmt::format(" {:<{}} |", text_of(cell), cell.width);
    return text + '\n';
  };
  const std::string heading =
      line([](const Cell& cell) { return std::string(cell.heading); }) +
      line([](const Cell& cell) { return std::string(cell.is_number ? "---:" : "---"); });
  return (with_heading ? heading : "") + line([](const Cell& cell) { return cell.text; });
}

}  // namespace

std::vector<std::string> bench_inputs(const BenchOptions& options) {
  std::vector<std::string> paths = input_paths(options);
  paths.insert(paths.end(), options.model_paths.begin(), options.model_paths.end());
  return paths;
}

BenchReport::BenchReport(const BenchOptions& options)
    : options_(options),
      report_(options.part ? "" : options.report_file, options.trace_file, bench_inputs(options)) {}

void BenchReport::take(const Record& record) {
  if (options_.part) return print_result(coordinator::to_text(record) + '\n');
  if (record.contains("probe")) return report_.set_probe(record["probe"]);
  // A test that was asked for twice is two points.
  const auto earlier = std::find_if(points_.begin(), points_.end(), [&](const Record& point) {
    return point["samples_ts"].size() < options_.repetitions && tools::is_same_point(point, record);
  });
  const bool is_new = earlier == points_.end();
  Record& point = is_new ? points_.emplace_back(record) : *earlier;
  if (!is_new) tools::merge_repetitions(point, record);
  report_.set_results(points_);
  if (point["samples_ts"].size() == options_.repetitions) print(point);
}

void BenchReport::print(const Record& record) {
  if (const double lost = record["cpu_lost_share"]; lost > tools::kMostHarmlessLoss) {
    spdlog::warn(
        "during {} a rank lost {:.0f}% of its CPU time to other programs or ranks, so this result is too "
        "low; measure on an idle host, with a core for each thread",
        name_point(options_, record), 100 * lost);
  }
  const Output format = options_.output;
  if (options_.measures_scaling && format == Output::kText) return;
  const bool is_first = !std::exchange(has_heading_, true);
  if (format == Output::kJson) {
    std::string text = coordinator::to_text(record, 2);
    // The closing brace waits for the rest of its line; see mpirun_holds_unfinished_lines.
    text.pop_back();
    print_result((is_first ? "[\n" : "},\n") + text);
  }
  if (format == Output::kCsv) print_result(tools::csv_lines(record, is_first));
  if (format == Output::kJsonLines) print_result(coordinator::to_text(record) + '\n');
  if (format == Output::kText && options_.sweeps_context) return print_swept(record);
  if (format == Output::kText) print_result(table_lines(usual_row(options_, record), is_first));
}

// A row has a depth's decoding and the prefill that follows it. Each setting gets a table.
void BenchReport::print_swept(const Record& record) {
  if (record["n_prompt"] == 0) {
    last_decode_ = record;
    return;
  }
  const bool is_first = record["n_depth"] == 0;
  if (is_first) {
    Row listed;
    add_listed(options_, record, listed);
    std::string setting = name_setting(record);
    for (const Cell& cell : listed) setting += fmt::format(", {} {}", cell.heading, cell.text);
    print_result(fmt::format("\n{} ({})\n\n", record["model_type"].get<std::string>(), setting));
  }
  print_result(table_lines(sweep_row(record, last_decode_), is_first));
}

void BenchReport::finish() {
  for (const Record& point : points_) {
    if (point["samples_ts"].size() == options_.repetitions) continue;
    spdlog::warn(
        "{} has only {} of {} repetitions; if auto chose another placement in some rounds, name the "
        "placements to compare",
        name_point(options_, point), point["samples_ts"].size(), options_.repetitions);
    print(point);
  }
  if (options_.output == Output::kJson && has_heading_) print_result("}\n]\n");
}

}  // namespace numoe::launch
