#pragma once

#include "engine/blocks/attention/head_output.h"
#include "engine/blocks/block.h"
#include "engine/load/keys.h"

namespace numoe::engine {

/// A *head* here is a key head with its `group` value heads.
struct DeltaNetConfig {
  size_t width;
  size_t heads;
  size_t group;
  size_t key_size;
  size_t value_size;
  size_t taps;  ///< Of the convolution.
  float norm_epsilon;

  static DeltaNetConfig read(const Keys& keys);

  [[nodiscard]] size_t head_values() const { return group * value_size; }
  /// A head's query, key and values, which are convolved side by side.
  [[nodiscard]] size_t head_channels() const { return 2 * key_size + head_values(); }
  /// For each value head a strength, then for each a decay.
  [[nodiscard]] size_t head_rates() const { return 2 * group; }
  [[nodiscard]] size_t strips() const { return ceil_div(value_size, kernels::kDeltaColumns); }
  [[nodiscard]] size_t strip_size() const { return key_size * kernels::kDeltaColumns; }
};

/// Gated DeltaNet: a matrix of state for each value head, which every token updates. Ranks own whole heads.
///
/// A state cannot be truncated, so the stored one covers only a sequence's settled positions. The projections
/// of later ones are kept, and the next step replays those that still count. Exchanges: those of HeadOutput.
class DeltaNet final : public Block {
 public:
  DeltaNet(const Weights& weights, const DeltaNetConfig& config);

  Rows apply(const Pass& pass, Rows input) override;

 private:
  /// A projection of the step's tokens, and the latest rows of it from earlier steps.
  struct Projection {
    Matrix matrix;
    Rows rows;
    const Cache& earlier;

    [[nodiscard]] const float* at(const Batch::Run& run, size_t head, size_t position) const;
    void remember(const Batch::Run& run, size_t head, size_t position) const;
  };

  /// A position of a run, from the first unsettled one on.
  struct Moment {
    const Batch::Run* run;
    size_t position;
  };

  static Projection make_projection(const Weights& weights, const MatrixSource& source, const Shares& heads,
                                    size_t head_rows, size_t history);

  size_t list_moments(const Batch& batch) const;
  void prepare(const Pass& pass, size_t moment, size_t head) const;
  void recur(const Pass& pass, size_t run_index, size_t value_head, size_t strip, size_t thread) const;
  void finish(const Pass& pass, size_t moment, size_t head) const;
  [[nodiscard]] float* prepared(size_t moment, size_t head) const;

  DeltaNetConfig config_;
  Shares shares_;
  Range heads_;
  Projection channels_;
  Projection rates_;
  Matrix gate_;
  std::span<const float> convolution_;  ///< Head by head, then tap by tap.
  std::span<const float> decay_scales_;
  std::span<const float> decay_biases_;
  std::span<const float> norm_;
  const Cache& states_;
  HeadOutput output_;
  std::span<Moment> moments_;
  std::span<size_t> first_moments_;  ///< Of each run.
  std::span<float> prepared_;        ///< For each head and moment: query, key, values, strengths, decays.
  std::span<float> spare_strips_;
};

}  // namespace numoe::engine
