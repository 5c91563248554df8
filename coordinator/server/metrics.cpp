#include "coordinator/server/metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/text.h"

namespace numoe::coordinator {
namespace {

double ratio(auto part, auto whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// With llama.cpp's names, which dashboards know.
void add_usual_figures(Figures& figures, const Status& status, size_t context) {
  const Status::Totals& totals = status.totals;
  size_t held = 0;
  for (const Status::Slot& slot : status.slots) held += slot.tokens;
  figures.count("llamacpp:prompt_tokens_total", "Prompt tokens evaluated", totals.prompt_tokens);
  figures.count("llamacpp:prompt_seconds_total", "Time in steps with prompt tokens", totals.prompt_seconds);
  figures.count("llamacpp:tokens_predicted_total", "Tokens generated", totals.generated_tokens);
  figures.count("llamacpp:tokens_predicted_seconds_total", "Time in other steps", totals.generation_seconds);
  figures.count("llamacpp:n_decode_total", "Steps", totals.steps);
  figures.gauge("llamacpp:n_busy_slots_per_decode", "Mean slots in a step", ratio(totals.runs, totals.steps));
  figures.gauge("llamacpp:prompt_tokens_seconds", "Mean prompt tokens/s",
                ratio(totals.prompt_tokens, totals.prompt_seconds));
  figures.gauge("llamacpp:predicted_tokens_seconds", "Mean generated tokens/s",
                ratio(totals.generated_tokens, totals.generation_seconds));
  figures.gauge("llamacpp:kv_cache_tokens", "Tokens in the slots", held);
  figures.gauge("llamacpp:kv_cache_usage_ratio", "Their share of the context", ratio(held, context));
  figures.gauge("llamacpp:requests_processing", "Answers in progress",
                std::ranges::count_if(status.slots, &Status::Slot::is_busy));
  figures.gauge("llamacpp:requests_deferred", "Answers that wait for a slot or for room", status.waiting);
}

}  // namespace

std::string label(std::string_view name, std::string_view value) {
  return fmt::format(R"({}="{}")", name,
                     replace_all(replace_all(replace_all(value, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n"));
}

std::string& Figures::family(const std::string& name, const char* help, const char* type) {
  std::string& lines = families_[name];
  if (lines.empty()) lines = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  return lines;
}

void Figures::add(std::string& lines, const std::string& name, double value,
                  const std::string& more_labels) const {
  const std::string all = labels + (labels.empty() || more_labels.empty() ? "" : ",") + more_labels;
  lines += all.empty() ? fmt::format("{} {}\n", name, value) : fmt::format("{}{{{}}} {}\n", name, all, value);
}

void Figures::histogram(const std::string& name, const char* help, const Histogram& seconds) {
  std::string& lines = family(name, help, "histogram");
  double count = 0;
  for (size_t bucket = 0; bucket < seconds.counts.size(); ++bucket) {
    count += static_cast<double>(seconds.counts[bucket]);
    add(lines, name + "_bucket", count,
        label("le",
              bucket < Histogram::kBounds.size() ? fmt::to_string(Histogram::kBounds[bucket]) : "+Inf"));
  }
  add(lines, name + "_sum", seconds.sum);
  add(lines, name + "_count", count);
}

void Figures::merge(const std::string& text) {
  constexpr std::string_view kHelp = "# HELP ";
  std::istringstream stream(text);
  std::string name;
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(kHelp)) {
      name = line.substr(kHelp.size(), line.find(' ', kHelp.size()) - kHelp.size());
      std::string type;
      std::getline(stream, type);
      families_.try_emplace(name, fmt::format("{}\n{}\n", line, type));
      continue;
    }
    const size_t end = line.find_first_of("{ ");
    const bool has_labels = line.at(end) == '{';
    families_[name] += fmt::format("{}{{{}{}{}\n", line.substr(0, end), labels, has_labels ? "," : "} ",
                                   line.substr(end + 1));
  }
}

std::string Figures::text() const {
  std::string text;
  for (const auto& [name, lines] : families_) text += lines;
  return text;
}

void report_model(const Status& status, size_t context, Figures& figures) {
  add_usual_figures(figures, status, context);
  figures.count("numoe_cache_hits_total", "Answers that found part of their prompt cached",
                status.totals.cache_hits);
  figures.count("numoe_cached_tokens_total", "Prompt tokens taken from the cache",
                status.totals.cached_tokens);
  figures.count("numoe_drafted_tokens_total", "Guesses that the model checked", status.totals.drafted_tokens);
  figures.count("numoe_accepted_tokens_total", "Guesses that saved it a step", status.totals.accepted_tokens);
  figures.count("numoe_drafter_idle_tokens_total", "Tokens without a draft, since one would not have paid",
                status.totals.undrafted_tokens);
  figures.histogram("numoe_queue_seconds", "From an answer's arrival until it had a slot", status.queue);
  figures.histogram("numoe_first_token_seconds", "From its arrival to its first token", status.first_token);
  figures.histogram("numoe_token_seconds", "For each of its later tokens", status.token);
  figures.count("numoe_preemptions_total", "Times that an answer paused to make room",
                status.totals.preemptions);
  figures.gauge("numoe_prompt_cache_bytes", "Prompts and checkpoints in the coordinator's memory",
                status.saved_bytes);
  const control::ExpertCacheUse& cache = status.ranks[0].expert_cache();
  figures.count("numoe_expert_cache_choices_total",
                "Experts chosen in decode, in layers with a cache on a GPU", cache.choices());
  figures.count("numoe_expert_cache_hits_total", "Those that were in it", cache.hits());
  figures.count("numoe_expert_cache_uploads_total", "Experts copied into it", cache.uploads());
  for (size_t index = 0; const control::Measurement& rank : status.ranks) {
    figures.labels = fmt::format(R"(rank="{}")", index++);
    figures.count("numoe_rank_compute_seconds_total", "Time in steps, outside exchanges",
                  rank.compute_seconds());
    figures.count("numoe_rank_waiting_seconds_total", "Time in exchanges", rank.waiting_seconds());
    figures.count("numoe_rank_weight_bytes_total", "Weights read", rank.weight_bytes_read());
    figures.count("numoe_rank_sent_bytes_total", "Activations given to other ranks", rank.bytes_sent());
    figures.gauge("numoe_rank_resident_bytes", "Memory in use", rank.resident_bytes());
  }
}

void report_experts(std::span<const control::Measurement> ranks, Figures& figures) {
  for (const control::Measurement& rank : ranks) {
    for (int layer = 0; layer < rank.expert_use_size(); ++layer) {
      for (size_t expert = 0; const uint64_t choices : rank.expert_use(layer).choices()) {
        figures.labels = fmt::format(R"(layer="{}",expert="{}")", layer, expert++);
        figures.count("numoe_expert_choices_total", "Tokens that chose an expert", choices);
      }
    }
  }
}

}  // namespace numoe::coordinator
