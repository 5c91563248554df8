#include "engine/blocks/output_head.h"

#include "kernels/vector_math.h"

namespace numoe::engine {

OutputHead::OutputHead(const Weights& weights, const MatrixSource& source, LogitShaping shaping,
                       const Matrix* loaded)
    : shaping_(shaping) {
  const Weights end = weights.on_gpu();
  rows_ = end.plan().rows_over_all(source.tensor_rows);
  input_has_ = end.plan().whole_on_coordinator(source.depth);
  input_needs_ = end.plan().whole_on_followers(source.depth);
  all_logits_ = end.plan().whole_on_coordinator(source.tensor_rows);
  matrix_ = loaded != nullptr && !end.is_on_gpu() ? *loaded : end.matrix(source, rows_);
  logits_ =
      weights.workspace().exact_rows("vocabulary.logits", source.tensor_rows, weights.site().step_outputs);
}

Rows OutputHead::logits(const Pass& pass, Rows input) const {
  const Rows logits = logits_.first(input.count);
  pass.exchange({input.by_columns(input_has_, input_needs_)});
  pass.multiply({{&matrix_, input, logits}});
  if (pass.gpu != nullptr) pass.gpu->wait();
  if (shaping_.scale != 1 || shaping_.cap != 0) shape(pass, logits.columns(matrix_.rows));
  pass.exchange({logits.by_columns(rows_, all_logits_)});
  return logits;
}

void OutputHead::shape(const Pass& pass, Rows logits) const {
  constexpr size_t kPartColumns = 4096;
  const size_t parts = ceil_div(logits.width, kPartColumns);
  pass.pool.run(logits.count * parts, [&](size_t index, size_t /*thread*/) {
    const std::span<float> part =
        logits.columns(even_share(logits.width, parts, index % parts, kernels::kPanelRows))[index / parts];
    if (shaping_.cap == 0) return kernels::scale(part, shaping_.scale);
    kernels::scale(part, shaping_.scale / shaping_.cap);
    pass.kernels.activate(kernels::Activation::kTanh, part, nullptr);
    kernels::scale(part, shaping_.cap);
  });
}

}  // namespace numoe::engine
