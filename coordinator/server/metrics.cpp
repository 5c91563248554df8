#include <fmt/format.h>

#include <algorithm>

#include "coordinator/server/server.h"

namespace numoe::coordinator {
namespace {

/// Fedora has no package of a client library, and our names and labels need no escapes.
class Figures {
 public:
  void count(const char* name, const char* help, auto value) {
    add(name, help, "counter", static_cast<double>(value));
  }
  void gauge(const char* name, const char* help, auto value) {
    add(name, help, "gauge", static_cast<double>(value));
  }

  [[nodiscard]] std::string text() const {
    std::string text;
    for (const auto& [name, lines] : families_) text += lines;
    return text;
  }

  std::string labels;  ///< Of the figures that follow, with their braces.

 private:
  void add(const char* name, const char* help, const char* type, double value) {
    std::string& lines = families_[name];
    if (lines.empty()) lines = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    lines += fmt::format("{}{} {}\n", name, labels, value);
  }

  std::map<std::string, std::string> families_;
};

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

void Metrics::count_request(const std::string& route, unsigned status) {
  const std::scoped_lock lock(mutex_);
  ++requests_[{route, status}];
}

std::string Metrics::report(const Status& status, size_t context) const {
  Figures figures;
  add_usual_figures(figures, status, context);
  figures.count("numoe_cache_hits_total", "Answers that found part of their prompt cached",
                status.totals.cache_hits);
  figures.count("numoe_cached_tokens_total", "Prompt tokens taken from the cache",
                status.totals.cached_tokens);
  figures.count("numoe_drafted_tokens_total", "Guesses that the model checked", status.totals.drafted_tokens);
  figures.count("numoe_accepted_tokens_total", "Guesses that saved it a step", status.totals.accepted_tokens);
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
    figures.labels = fmt::format(R"({{rank="{}"}})", index++);
    figures.count("numoe_rank_compute_seconds_total", "Time in steps, outside exchanges",
                  rank.compute_seconds());
    figures.count("numoe_rank_waiting_seconds_total", "Time in exchanges", rank.waiting_seconds());
    figures.count("numoe_rank_weight_bytes_total", "Weights read", rank.weight_bytes_read());
    figures.count("numoe_rank_sent_bytes_total", "Activations given to other ranks", rank.bytes_sent());
    figures.gauge("numoe_rank_resident_bytes", "Memory in use", rank.resident_bytes());
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [kind, count] : requests_) {
    figures.labels = fmt::format(R"({{route="{}",status="{}"}})", kind.first, kind.second);
    figures.count("numoe_requests_total", "Requests that have ended; 499 is a client that left", count);
  }
  return figures.text();
}

}  // namespace numoe::coordinator
