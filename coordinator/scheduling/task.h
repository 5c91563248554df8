#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string_view>

#include "coordinator/ids.h"
#include "coordinator/sampling/options.h"

namespace numoe::coordinator {

class Grammar;

/// Ends a model's reasoning for it after some tokens.
struct ReasoningBudget {
  size_t tokens = 0;
  std::string open;                 ///< Empty if the answer starts in the reasoning.
  std::string close;                ///< Once the model has written this, nothing is forced.
  std::vector<Token> closing = {};  ///< Forced tokens that end the reasoning.
  /// Whether the answer so far may be ending in calls, which must not be cut. Empty without tools.
  std::function<bool(std::string_view)> is_calling = {};
  std::string reopen = {};               ///< If the model may start reasoning again, it writes this.
  std::vector<Token> last_closing = {};  ///< These then end it, and start the content.
};

/// What to generate.
struct Task {
  std::vector<Token> prompt;  ///< Not empty, and no longer than the context.
  size_t most_tokens = SIZE_MAX;
  SamplingOptions sampling;
  std::vector<std::pair<Token, float>> biases;
  std::vector<std::string> stop_texts;
  std::shared_ptr<const Grammar> grammar;
  std::string begun_text;  ///< The end of the prompt, if the grammar covers that too.
  std::function<void(std::string_view)> check_text;  ///< May throw to refuse an answer that has ended.
  std::optional<ReasoningBudget> reasoning_budget;
  std::optional<size_t> alternatives;  ///< With a value, pieces have log-probabilities.
  bool scores_prompt = false;          ///< The prompt's tokens then get log-probabilities too.
  bool reports_progress = false;
  bool uses_cache = true;
  std::optional<size_t> slot;
  Owner owner = Owner::kEveryone;
};

/// For a request that does not say otherwise.
struct AnswerDefaults {
  SamplingOptions sampling;
  std::shared_ptr<const Grammar> grammar;
  int64_t seed = -1;         ///< -1 is a new one each time.
  int64_t most_tokens = -1;  ///< -1 is no limit. A request can only lower it.
  bool ignores_stop_tokens = false;

  /// A task with no prompt yet.
  [[nodiscard]] Task task(std::span<const Token> stop_tokens) const {
    Task made;
    made.most_tokens = most_tokens < 0 ? SIZE_MAX : static_cast<size_t>(most_tokens);
    made.sampling = sampling;
    made.sampling.seed = seed < 0 ? std::random_device()() : static_cast<uint64_t>(seed);
    made.grammar = grammar;
    for (const Token token : stop_tokens) {
      if (ignores_stop_tokens) made.biases.emplace_back(token, -INFINITY);
    }
    return made;
  }
};

/// A token's log-probability by the model's own logits, before any penalty, bias or temperature.
struct Logprob {
  Token token = 0;
  float log_probability = 0;
};

/// One generated token.
struct Piece {
  Logprob chosen;
  std::vector<Logprob> likeliest;
  std::string text;  ///< Whole characters that are no part of a stop text, so it may lag behind the tokens.
};

/// How far a prompt has been evaluated.
struct Progress {
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;
  size_t done_tokens = 0;  ///< With the cached ones.
  double seconds = 0;
};

enum class Ending { kStopToken, kStopText, kLimit, kCancelled };

struct Outcome {
  Ending ending = Ending::kLimit;
  std::string stop_text;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;  ///< Taken from the prompt cache.
  size_t generated_tokens = 0;
  size_t drafted_tokens = 0;    ///< Guesses that the model verified.
  size_t accepted_tokens = 0;   ///< Guesses that were right.
  size_t undrafted_tokens = 0;  ///< The drafter was idle for them, since it would not have paid.
  // In its steps of decode, of the layers with a cache of experts on a GPU. Other answers may have shared
  // those.
  size_t expert_choices = 0;
  size_t expert_cache_hits = 0;
  double prompt_seconds = 0;
  double generation_seconds = 0;  ///< From the first token to the last.
  size_t slot = 0;

  [[nodiscard]] size_t evaluated_tokens() const { return prompt_tokens - cached_tokens; }
  /// The first token came with the prompt.
  [[nodiscard]] size_t decoded_tokens() const { return std::max<size_t>(generated_tokens, 1) - 1; }
};

}  // namespace numoe::coordinator
