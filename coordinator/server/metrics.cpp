#include "coordinator/server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace numoe::coordinator {
namespace {

/// The scheduler does the counting, so these exist only for one report.
class Figures {
 public:
  void count(const char* name, const char* help, auto value) {
    prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels).Increment(
        static_cast<double>(value));
  }
  void gauge(const char* name, const char* help, auto value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Set(
        static_cast<double>(value));
  }

  prometheus::Registry registry;
  std::map<std::string, std::string> labels;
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

Metrics::Metrics() : requests_(std::make_unique<prometheus::Registry>()) {}

Metrics::~Metrics() = default;

void Metrics::count_request(const std::string& route, unsigned status) {
  prometheus::BuildCounter()
      .Name("numoe_requests_total")
      .Help("Requests that have ended; 499 is a client that left")
      .Register(*requests_)
      .Add({{"route", route}, {"status", std::to_string(status)}})
      .Increment();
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
  figures.count("numoe_preemptions_total", "Times that an answer paused for lack of context",
                status.totals.preemptions);
  figures.gauge("numoe_prompt_cache_bytes", "Prompts and checkpoints in the coordinator's memory",
                status.saved_bytes);
  for (size_t index = 0; const control::Measurement& rank : status.ranks) {
    figures.labels = {{"rank", std::to_string(index++)}};
    figures.count("numoe_rank_compute_seconds_total", "Time in steps, outside exchanges",
                  rank.compute_seconds());
    figures.count("numoe_rank_waiting_seconds_total", "Time in exchanges", rank.waiting_seconds());
    figures.count("numoe_rank_weight_bytes_total", "Weights read", rank.weight_bytes_read());
    figures.count("numoe_rank_sent_bytes_total", "Activations given to other ranks", rank.bytes_sent());
    figures.gauge("numoe_rank_resident_bytes", "Memory in use", rank.resident_bytes());
  }
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(requests_->Collect()) + serializer.Serialize(figures.registry.Collect());
}

}  // namespace numoe::coordinator
