#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "coordinator/tokenizer/token_table.h"

namespace numoe::coordinator {

/// In the order in which they apply, with llama.cpp's defaults.
inline constexpr double kMostTemperature = 100;
inline constexpr double kMostPenalty = 100;

struct SamplingOptions {
  int64_t penalty_window = 64;  ///< How many of the latest tokens are penalised; -1 is all.
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  size_t top_k = 40;  ///< 0 keeps all.
  float top_p = 0.95F;
  float min_p = 0.05F;
  float temperature = 0.8F;  ///< 0 takes the likeliest token.
  uint64_t seed = 0;
};

class Sampler {
 public:
  Sampler(const SamplingOptions& options, size_t vocabulary_size);

  /// Changes `logits`, which must not hold NaN. `history` is the prompt and what followed. Does not allocate.
  Token sample(std::span<float> logits, std::span<const Token> history);
  /// Picks anew from the logits that `sample` has penalised, after some were ruled out.
  Token sample_again(std::span<const float> logits);

 private:
  struct Candidate {
    float logit;
    Token token;

    /// The likelier goes first, and of equals the lower id.
    bool operator<(const Candidate& other) const {
      return logit != other.logit ? logit > other.logit : token < other.token;
    }
  };

  void penalize(std::span<float> logits, std::span<const Token> history);
  void keep_top_k(std::span<const float> logits, size_t count);
  void keep_top_p_and_min_p();
  Token draw();

  SamplingOptions options_;
  std::mt19937_64 random_;
  std::vector<uint32_t> occurrences_;
  std::vector<Candidate> candidates_;
};

}  // namespace numoe::coordinator
