// Judges policies for a GPU's cache of experts on the routes of real text, which it records on the CPUs:
//
//     cache_benchmark MODEL.gguf TEXT...
//
// The texts follow each other as requests would. Each begins with a prompt, and the rest counts as decode.

#include <fmt/format.h>

#include <fstream>
#include <list>
#include <sstream>

#include "coordinator/runtime/model_state.h"
#include "engine/blocks/ffn/cache_policy.h"
#include "engine/rank/rank.h"

namespace numoe {
namespace {

constexpr size_t kPromptTokens = 128;
constexpr size_t kTextTokens = 640;

using Choices = std::vector<backend::ExpertChoice>;

struct LayerRoutes {
  struct Step {
    Choices choices;
    bool is_prompt;
  };

  std::vector<uint64_t> counts;  ///< By expert.
  size_t active = 0;
  std::vector<Step> steps;
};

/// A token's choices are what it has added to the counts.
void note_token(const control::Measurement& use, size_t position, std::vector<LayerRoutes>& layers) {
  layers.resize(static_cast<size_t>(use.expert_use_size()));
  for (size_t index = 0; const control::LayerUse& now : use.expert_use()) {
    LayerRoutes& layer = layers[index++];
    layer.counts.resize(static_cast<size_t>(now.choices_size()));
    if (position == 0 || position >= kPromptTokens) layer.steps.push_back({{}, position == 0});
    layer.active = 0;
    for (uint32_t expert = 0; const uint64_t count : now.choices()) {
      if (std::exchange(layer.counts[expert++], count) == count) continue;
      layer.steps.back().choices.push_back({expert - 1, 0});
      ++layer.active;
    }
  }
}

void record(coordinator::Ranks& ranks, std::span<const coordinator::Token> tokens,
            std::vector<LayerRoutes>& layers) {
  control::Measure counting;
  counting.set_counts_experts(true);
  for (size_t position = 0; position < std::min(tokens.size(), kTextTokens); ++position) {
    control::Step step;
    control::Step::Run& run = *step.add_runs();
    run.set_position(position);
    run.add_tokens(tokens[position]);
    run.set_outputs(1);
    ranks.step(step);
    note_token(ranks.measure(counting)[0], position, layers);
  }
}

/// Of decode, but for the uploads.
struct Tally {
  double choices = 0;
  double hits = 0;
  double uploads = 0;
};

void count(const LayerRoutes::Step& step, FunctionRef<bool(size_t)> holds, Tally& tally) {
  for (const backend::ExpertChoice& choice : step.is_prompt ? Choices() : step.choices) {
    ++tally.choices;
    tally.hits += holds(choice.expert) ? 1 : 0;
  }
}

/// With hindsight, the best that never changes.
void replay_fixed(const LayerRoutes& layer, size_t slots, Tally& tally) {
  std::vector<uint64_t> counts = layer.counts;
  std::ranges::sort(counts, std::greater());
  const auto holds = [&](size_t expert) { return layer.counts[expert] >= counts[slots - 1]; };
  for (const LayerRoutes::Step& step : layer.steps) count(step, holds, tally);
}

/// Each miss replaces the least recently used, in time for the next token.
void replay_lru(const LayerRoutes& layer, size_t slots, Tally& tally) {
  std::list<size_t> held;
  for (const LayerRoutes::Step& step : layer.steps) {
    if (step.is_prompt) continue;
    count(
        step, [&](size_t expert) { return std::ranges::count(held, expert) != 0; }, tally);
    for (const backend::ExpertChoice& choice : step.choices) {
      tally.uploads += held.remove(choice.expert) == 0 ? 1 : 0;
      held.push_front(choice.expert);
    }
    held.resize(std::min(held.size(), slots));
  }
}

/// As ExpertCache, with uploads that arrive only for the step after the one in which they start.
void replay_ours(const LayerRoutes& layer, size_t slots, Tally& tally) {
  engine::CachePolicy policy(layer.counts.size(), slots, {});
  for (const LayerRoutes::Step& step : layer.steps) {
    const std::optional<size_t> arriving = policy.admit();
    tally.uploads += arriving ? 1 : 0;
    count(
        step, [&](size_t expert) { return policy.slot_of(expert) && expert != arriving; }, tally);
    policy.note(step.choices, layer.active);
  }
}

void report(std::span<const LayerRoutes> layers) {
  fmt::print("| Room | Policy | Hits | Uploads for 100 choices |\n|---|---|---:|---:|\n");
  for (const size_t parts : {8U, 4U, 2U}) {
    for (const auto& [name, replay] : {std::pair{"Fixed, with hindsight", &replay_fixed},
                                       std::pair{"LRU", &replay_lru}, std::pair{"numoe", &replay_ours}}) {
      Tally tally;
      for (const LayerRoutes& layer : layers) {
        if (layer.counts.size() >= parts) replay(layer, layer.counts.size() / parts, tally);
      }
      fmt::print("| 1/{} | {} | {:.1f}% | {:.1f} |\n", parts, name, 100 * tally.hits / tally.choices,
                 100 * tally.uploads / tally.choices);
    }
  }
}

int run(coordinator::Ranks& ranks, std::span<char*> arguments) {
  if (arguments.size() < 2)
    throw Error("a model and a text are needed; run cache_benchmark MODEL.gguf TEXT...");
  coordinator::Model model(arguments[0]);
  model.load(
      ranks,
      {.context = kTextTokens, .gpu = {.layers = 0}, .speculation = {coordinator::Speculation::kNone}});
  std::vector<LayerRoutes> layers;
  for (const char* path : arguments.subspan(1)) {
    const std::vector<coordinator::Token> tokens =
        model.encode((std::ostringstream() << std::ifstream(path).rdbuf()).str());
    if (tokens.size() <= kPromptTokens) throw Error("'{}' is missing or too short; give a longer text", path);
    model.state().on_own_thread([&](coordinator::Slots& /*slots*/) { record(ranks, tokens, layers); });
  }
  report(layers);
  return 0;
}

}  // namespace
}  // namespace numoe

int main(int argc, char** argv) {
  return numoe::coordinator::run_on_ranks([&](numoe::coordinator::Ranks& ranks) {
    return numoe::run(ranks, {argv + 1, argv + argc});
  });
}
