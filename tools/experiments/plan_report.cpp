#include "tools/experiments/plan_report.h"

#include <fmt/ranges.h>

#include "coordinator/loading/loading.h"
#include "engine/protocol/messages.h"
#include "engine/sharding/plan.h"
#include "node/topology.h"
#include "tools/experiments/report.h"

namespace numoe::tools {
namespace {

using engine::Proposal;

double decode_rate(const Proposal& proposal) { return 1 / proposal.forecast.decode.seconds; }

double prefill_rate(const Proposal& proposal, const engine::Workload& workload) {
  return static_cast<double>(workload.prompt_tokens) / proposal.forecast.prompt_seconds;
}

std::string describe_link(const comm::Link& link) {
  return fmt::format("{:.1f} µs and {:.2f} GB/s", link.latency * 1e6, link.bytes_per_second / 1e9);
}

std::vector<std::string> list_assumptions(const PlanReport& report) {
  const engine::Hardware& hardware = report.hardware;
  const control::Speeds& speeds = hardware.ranks[0].speeds();
  const bool spans_hosts = hardware.hosts.size() > 1;
  const auto origin = [](bool is_measured) { return is_measured ? "measured" : "assumed"; };
  std::vector<std::string> lines{fmt::format(
      "rank 0 reads {:.1f} GB/s ({:.1f} with one thread) and makes {:.0f} G multiply-adds/s of Q8_0 ({})",
      speeds.bytes() / 1e9, speeds.core_bytes() / 1e9, speeds.multiply_adds() / 1e9,
      origin(report.is_measured))};
  if (hardware.ranks.size() > 1) {
    lines.push_back(fmt::format("an exchange within a host has {} ({})", describe_link(hardware.within_host),
                                origin(report.is_measured && !spans_hosts)));
  }
  if (spans_hosts) {
    lines.push_back(fmt::format("one between hosts adds {} ({})", describe_link(hardware.between_hosts),
                                origin(report.is_measured)));
  }
  lines.push_back(fmt::format("a barrier takes {:.1f} µs (assumed)", engine::kBarrierSeconds * 1e6));
  for (const control::GpuLoad::Card& card : report.proposals[0].load.gpu().cards()) {
    lines.push_back(
        fmt::format("CUDA{} has a peak of {:.0f} GB/s, reads the host's memory at {:.0f} GB/s, and runs our "
                    "kernels as an H100 "
                    "does for its size (assumed)",
                    card.number(), card.bytes_per_second() / 1e9, card.link_bytes_per_second() / 1e9));
  }
  if (!report.proposals[0].load.gpu().cached_experts().empty())
    lines.emplace_back("a cache of experts hits only by chance, though real text does better");
  if (const uint64_t kept = hardware.ranks[0].kept_bytes(); kept != 0) {
    lines.push_back(
        fmt::format("{} of kept weights stay in memory; --keep-weights takes this model's, and numoe "
                    "weights free releases all",
                    format_bytes(kept)));
  }
  lines.emplace_back("tokens choose experts at random, no weight is in a CPU's cache, and nothing else runs");
  return lines;
}

std::string rank_table(const PlanReport& report) {
  constexpr std::string_view kFormat =
      "{:>4}  {:<12} {:>4}  {:<12} {:>7}  {:>7}  {:>11}  {:>11}  {:>11}  {:>14}\n";
  std::string table = fmt::format(kFormat, "rank", "host", "node", "CPUs", "threads", "layers", "weights",
                                  "cache", "buffers", "read per token");
  for (size_t rank = 0; rank < report.hardware.ranks.size(); ++rank) {
    const control::Resources& own = report.hardware.ranks[rank];
    const engine::RankForecast& share = report.proposals[0].forecast.ranks[rank];
    table += fmt::format(kFormat, rank, own.host(), node::format_list(control::as_span(own.nodes())),
                         node::format_list(control::as_span(own.cpus())), own.threads(),
                         format_range(share.layers), format_bytes(share.weight_bytes),
                         format_bytes(share.cache_bytes), format_bytes(share.scratch_bytes),
                         format_bytes(static_cast<uint64_t>(share.bytes_per_token)));
  }
  return table;
}

/// A line for each kind of matrix, with a column for each rank.
std::string row_table(const engine::Forecast& forecast, Range ranks) {
  std::vector<std::vector<std::string>> lines{{"rows of rank"}};
  for (size_t rank = ranks.begin; rank < ranks.end; ++rank) {
    lines[0].push_back(std::to_string(rank));
    for (const auto& [kind, rows, matrices] : forecast.ranks[rank].holdings) {
      const auto found = std::ranges::find(lines, kind, [](const auto& line) { return line[0]; });
      std::vector<std::string>& line = found != lines.end() ? *found : lines.emplace_back(ranks.size() + 1);
      line[0] = kind;
      line[rank - ranks.begin + 1] = format_range(rows) + (matrices > 1 ? fmt::format(" x{}", matrices) : "");
    }
  }
  std::string table;
  for (const std::vector<std::string>& line : lines)
    table += fmt::format("{:<17}{:>14}\n", line[0], fmt::join(line.begin() + 1, line.end(), " "));
  return table;
}

std::string row_tables(const engine::Forecast& forecast) {
  constexpr size_t kColumns = 8;
  std::vector<std::string> tables;
  for (const Range ranks : comm::divide_hosts({{0, forecast.ranks.size()}}, kColumns))
    tables.push_back(row_table(forecast, ranks));
  return fmt::format("{}", fmt::join(tables, "\n"));
}

/// In percent of the largest, so that the line can be pasted.
std::vector<uint64_t> shares_in_use(const control::Load& load) {
  std::vector<uint64_t> shares;
  for (const uint64_t capacity : load.capacities())
    shares.push_back(100 * capacity / std::ranges::max(load.capacities()));
  return shares;
}

std::string describe_placement(const Proposal& proposal) {
  const size_t used = coordinator::ranks_in_use(proposal.load);
  const size_t ranks = proposal.forecast.ranks.size();
  return fmt::format(
      "{} --experts {} --split-mode {}{}",
      proposal.load.has_gpu() ? fmt::format("-ngl {} -ub {}", engine::gpu_layer_count(proposal.load),
                                            proposal.load.max_step_tokens())
                              : fmt::format("--attention {}", coordinator::attention_of(proposal.load)),
      coordinator::experts_of(proposal.load), coordinator::split_mode_of(proposal.load),
      used < ranks ? fmt::format(" --tensor-split {}", fmt::join(shares_in_use(proposal.load), ",")) : "");
}

/// Of one step, by rank.
Record counts_of(const engine::StepForecast& step) {
  return {{"tokens", step.tokens}, {"bytes_received", step.bytes_received}, {"barriers", step.barriers}};
}

Record placement_entry(const Proposal& proposal, const engine::Workload& workload) {
  return {
      {"attention", coordinator::attention_of(proposal.load)},
      {"experts", coordinator::experts_of(proposal.load)},
      {"split_mode", coordinator::split_mode_of(proposal.load)},
      {"n_ranks_used", coordinator::ranks_in_use(proposal.load)},
      {"fits", proposal.shortage.empty()},
      {"exchanges_per_token", proposal.forecast.decode.exchanges},
      {"host_exchanges_per_token", proposal.forecast.decode.exchanges_between_hosts},
      {"barriers_per_token", std::ranges::max(proposal.forecast.decode.barriers)},
      {"decode", counts_of(proposal.forecast.decode)},
      {"prefill", counts_of(proposal.forecast.prefill)},
      {"forecast", {{"decode_ts", decode_rate(proposal)}, {"prefill_ts", prefill_rate(proposal, workload)}}}};
}

Record rank_entry(size_t rank, const control::Resources& own, const engine::RankForecast& share) {
  Record rows = Record::object();
  for (const auto& [kind, range, matrices] : share.holdings)
    rows[kind] = {{"begin", range.begin}, {"end", range.end}, {"matrices", matrices}};
  return {{"rank", rank},
          {"host", own.host()},
          {"nodes", own.nodes()},
          {"cpus", own.cpus()},
          {"threads", own.threads()},
          {"layers", {{"begin", share.layers.begin}, {"end", share.layers.end}}},
          {"weight_bytes", share.weight_bytes},
          {"cache_bytes", share.cache_bytes},
          {"buffer_bytes", share.scratch_bytes},
          {"bytes_per_token", static_cast<uint64_t>(share.bytes_per_token)},
          {"bandwidth_gbs", own.speeds().bytes() / 1e9},
          {"rows", rows}};
}

Record card_entry(const control::GpuLoad::Card& card, const engine::CardNeeds& needs) {
  return {{"device", fmt::format("CUDA{}", card.number())},
          {"name", card.name()},
          {"layers", {{"begin", needs.layers.begin}, {"end", needs.layers.end}}},
          {"bytes", needs.bytes()},
          {"cache_bytes", needs.cache_bytes},
          {"free_bytes", card.room_bytes()},
          {"cached_experts", needs.cached_experts}};
}

std::string forecast_heading(const engine::Workload& workload) {
  return fmt::format("{:>8} {:>8}", fmt::format("tg{}", workload.answer_tokens),
                     fmt::format("pp{}", workload.prompt_tokens));
}

std::string forecast_line(const Proposal& proposal, const engine::Workload& workload) {
  return fmt::format("{:>8.1f} {:>8.1f}  {}{}\n", decode_rate(proposal), prefill_rate(proposal, workload),
                     describe_placement(proposal), proposal.shortage.empty() ? "" : " (does not fit)");
}

std::string plan_in_detail(const PlanReport& plan) {
  const Proposal& chosen = plan.proposals[0];
  const engine::StepForecast& token = chosen.forecast.decode;
  std::string out = fmt::format(
      "It {} with a context of {}. Forecast: {:.1f} tokens/s in decode and {:.0f} in prefill, after {} "
      "tokens.\n\n{}\n",
      chosen.shortage.empty() ? "fits" : "does not fit", chosen.load.context(), decode_rate(chosen),
      prefill_rate(chosen, plan.workload), plan.workload.depth,
      forecast_heading(plan.workload) + "  placement, the chosen one first");
  for (const Proposal& proposal : plan.proposals) out += forecast_line(proposal, plan.workload);
  if (chosen.load.has_gpu())
    out += fmt::format("\n{}\n", fmt::join(coordinator::describe_cards(chosen.load, plan.cards), "\n"));
  return out + fmt::format(
                   "\n{}\n{}\nPer token: {} exchanges, {} of them between hosts, and {} barriers of a rank's "
                   "threads.\n"
                   "Exchanges take {:.0f}% of its time, and jobs that leave threads idle cost {:.0f}%.\n",
                   rank_table(plan), row_tables(chosen.forecast), token.exchanges,
                   token.exchanges_between_hosts, std::ranges::max(token.barriers),
                   100 * token.exchange_seconds / token.seconds,
                   100 * token.seconds_short_of_tasks / token.seconds);
}

std::string plan_table(std::span<const PlanReport> plans) {
  std::string out =
      fmt::format("Forecast in tokens/s, after {} tokens.\n\nhosts  {:<24} {:>8} {}  placement\n",
                  plans[0].workload.depth, "link", "context", forecast_heading(plans[0].workload));
  for (const PlanReport& plan : plans) {
    const comm::Link& link = plan.hardware.between_hosts;
    const size_t hosts = plan.hardware.hosts.size();
    out += fmt::format("{:>5}  {:<24} {:>8} {}", hosts,
                       hosts > 1 ? fmt::format("{:.3g} µs, {:.3g} Gbit/s", link.latency * 1e6,
                                               link.bytes_per_second * 8 / 1e9)
                                 : "",
                       plan.proposals[0].load.context(), forecast_line(plan.proposals[0], plan.workload));
  }
  return out;
}

Record plan_entry(const PlanReport& plan) {
  const comm::Link& link = plan.hardware.between_hosts;
  const bool has_link = plan.hardware.hosts.size() > 1;
  Record all{{"model", plan.model},
             {"model_size", plan.file.weight_bytes()},
             {"model_n_params", plan.file.parameter_count()},
             {"n_ctx", plan.proposals[0].load.context()},
             {"n_depth", plan.workload.depth},
             {"n_hosts", plan.hardware.hosts.size()},
             {"link_latency_us", has_link ? Record(link.latency * 1e6) : Record()},
             {"link_gbits", has_link ? Record(link.bytes_per_second * 8 / 1e9) : Record()}};
  all.update(placement_entry(plan.proposals[0], plan.workload));
  all["assumptions"] = list_assumptions(plan);
  all["alternatives"] = Record::array();
  for (const Proposal& other : std::span(plan.proposals).subspan(1))
    all["alternatives"].push_back(placement_entry(other, plan.workload));
  const control::Load& load = plan.proposals[0].load;
  all["n_ubatch"] = load.max_step_tokens();
  all["n_gpu_expert_layers"] = load.gpu().card_of_experts().size();
  all["gpus"] = Record::array();
  for (const control::GpuLoad::Card& card : load.gpu().cards())
    all["gpus"].push_back(card_entry(card, plan.cards.cards[all["gpus"].size()]));
  for (size_t rank = 0; rank < plan.hardware.ranks.size(); ++rank)
    all["ranks"].push_back(
        rank_entry(rank, plan.hardware.ranks[rank], plan.proposals[0].forecast.ranks[rank]));
  return all;
}

}  // namespace

std::string plans_as_text(std::span<const PlanReport> plans) {
  const PlanReport& first = plans[0];
  std::vector<std::string> assumptions = list_assumptions(first);
  if (plans.size() > 1)
    std::erase_if(assumptions, [](const std::string& line) { return line.starts_with("one between"); });
  return fmt::format(
      "{}: {:.2f} B parameters, {}\n{}\nIt assumes that:\n- {}\n", first.model,
      static_cast<double>(first.file.parameter_count()) / 1e9, format_bytes(first.file.weight_bytes()),
      plans.size() == 1 ? plan_in_detail(first) : plan_table(plans), fmt::join(assumptions, "\n- "));
}

std::string plans_as_json(std::span<const PlanReport> plans) {
  Record all = Record::array();
  for (const PlanReport& plan : plans) all.push_back(plan_entry(plan));
  return coordinator::to_text(plans.size() == 1 ? all[0] : all, 2) + '\n';
}

}  // namespace numoe::tools
