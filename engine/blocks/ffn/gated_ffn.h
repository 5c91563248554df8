#pragma once

#include <string>

#include "engine/blocks/block.h"

namespace numoe::engine {

/// down · glu(gate · x, up · x), each matrix sliced over all ranks.
///
/// Exchanges: the input, if some ranks lack it; the hidden values, rounded; then the output's rows.
class GatedFfn final : public Block {
 public:
  /// Its tensors are "ffn_gate", "ffn_up" and "ffn_down", each followed by `suffix`.
  GatedFfn(const Weights& weights, size_t width, const std::string& suffix = "", kernels::Glu glu = {});

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override { return gate_; }

  // The stages of `apply`, for joining the jobs of routed experts. Each product must go into the next job.
  [[nodiscard]] std::array<const kernels::WeightFormat*, 2> input_formats() const {
    return {gate_.format, up_.format};
  }
  [[nodiscard]] Product hidden_product(const Pass& pass, Rows input) {
    return {&gate_, input, pass.posted(hidden_, input.count), &up_, glu_};
  }
  /// Unless it `posts` its result, each rank keeps its own columns.
  [[nodiscard]] Product output_product(const Pass& pass, bool posts) {
    return {&down_, pass.collected(hidden_),
            posts ? pass.posted(result_, hidden_.count()) : result_.resize(hidden_.count())};
  }
  [[nodiscard]] const Activations& result() const { return result_; }

 private:
  kernels::Glu glu_;
  Matrix gate_;
  Matrix up_;
  Matrix down_;
  Readers readers_;  ///< Of the input.
  Activations hidden_;
  Activations result_;
};

}  // namespace numoe::engine
