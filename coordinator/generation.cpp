#include "coordinator/generation.h"

#include <cmath>

#include "base/units.h"

namespace numoe::coordinator {

GenerationResult generate(Sequence& sequence, const GenerationRequest& request,
                          FunctionRef<void(std::span<const float>)> on_logits,
                          FunctionRef<void(Token)> on_token) {
  std::vector<Token> history = request.prompt;
  history.reserve(history.size() + request.most_tokens);

  GenerationResult result;
  const Stopwatch prompt_clock;
  std::span<float> logits = sequence.append(history);
  result.prompt_seconds = prompt_clock.seconds();

  Sampler sampler(request.sampling, logits.size());
  const Stopwatch generation_clock;
  for (; result.tokens < request.most_tokens && !result.stopped; ++result.tokens) {
    if (result.tokens != 0) logits = sequence.append({&history.back(), 1});
    on_logits(logits);
    if (request.forbid_stop) {
      for (const Token token : request.stop_tokens) logits[token] = -INFINITY;
    }
    history.push_back(sampler.sample(logits, history));
    on_token(history.back());
    result.stopped = std::ranges::count(request.stop_tokens, history.back()) != 0;
  }
  result.generation_seconds = generation_clock.seconds();
  return result;
}

}  // namespace numoe::coordinator
