#include "coordinator/sequence.h"

#include <cmath>

#include "base/error.h"
#include "kernels/vector_math.h"

namespace numoe::coordinator {

Sequence::Sequence(engine::Rank& ranks, const control::Load& load) : ranks_(ranks), load_(load) {
  step_.add_runs();
}

std::span<float> Sequence::append(std::span<const Token> tokens) {
  std::span<float> last;
  append(tokens, 1, [&](std::span<float> logits) { last = logits; });
  return last;
}

void Sequence::append(std::span<const Token> tokens, size_t outputs,
                      FunctionRef<void(std::span<float>)> on_logits) {
  control::Step::Run& run = *step_.mutable_runs(0);
  while (!tokens.empty()) {
    const std::span<const Token> part =
        tokens.first(std::min<size_t>(tokens.size(), load_.max_step_tokens()));
    tokens = tokens.subspan(part.size());
    run.set_position(length_);
    run.mutable_tokens()->Assign(part.begin(), part.end());
    run.set_outputs(static_cast<uint32_t>(std::min(part.size(), outputs - std::min(outputs, tokens.size()))));
    const engine::Rows logits = ranks_.step(step_);
    length_ += part.size();
    for (size_t row = 0; row < logits.count; ++row) {
      require_finite(logits[row], length_ - logits.count + row);
      on_logits(logits[row]);
    }
  }
}

void Sequence::require_finite(std::span<const float> logits, size_t position) const {
  if (kernels::all_finite(logits)) return;
  const auto bad = std::ranges::find_if(logits, [](float logit) { return !std::isfinite(logit); });
  const bool cache_can_overflow = load_.key_type() == "f16" || load_.value_type() == "f16";
  throw Error(
      "'{}' gave a non-finite logit ({} for token {}) at position {}; its weights are probably damaged, so "
      "download "
      "it again{}",
      load_.model_path(), *bad, bad - logits.begin(), position,
      cache_can_overflow ? ", or rule out an overflowing cache with -ctk f32 -ctv f32" : "");
}

}  // namespace numoe::coordinator
