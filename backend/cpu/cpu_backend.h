#pragma once

#include <array>

#include "backend/backend.h"
#include "backend/cpu/exchanges.h"
#include "backend/cpu/tile_attention.h"
#include "backend/workspace.h"

namespace numoe::backend {

/// A rank's threads, as a back end. Each operation is done when it returns.
///
/// It is also every layer's *host*, with the work that stays on the CPUs wherever the layer runs.
class CpuBackend : public Backend {
 public:
  /// The workspace must have all its buffers. `inputs` gets those for rounded activations.
  CpuBackend(const kernels::KernelSet& kernels, Executor& threads, Transport& transport, Workspace& workspace,
             Memory& inputs);

  void begin_step(const Batch& batch) override { batch_ = &batch; }
  void upload(void* to, std::span<const std::byte> from) override;
  void transform(std::initializer_list<HeadTransform> transforms) override;
  void accumulate(const Addition& addition) override;
  void sum(const WeightedSum& sum) override;
  void attend(const Attention& attention) override;
  void route(const Routing& routing) override;
  void wait(FunctionRef<void()> meanwhile) override { meanwhile(); }
  void gate_heads(Rows values, Rows gates) override;
  void apply_delta_rule(const DeltaRule& rule) override;
  void score_positions(const IndexScores& index) override;
  void choose_positions(const IndexScores& index, size_t top_k, uint32_t* chosen) override;
  void scale_inputs(Rows in, const float* factors, Rows out) override;
  void gate_tokens(Rows in, const float* weights, float* gates) override;
  void pool_rows(const Pooling& pooling) override;
  void square_heads(Rows in, Rows out) override;
  void normalize_over_heads(const NormOverHeads& norm) override;
  void activate(kernels::Activation activation, Rows values) override;
  void mix_streams(const StreamMix& mix) override;
  void update_streams(const StreamUpdate& update) override;
  void weigh_by_sinkhorn(const SinkhornWeights& rule) override;
  void weigh_by_softmax(const SoftmaxWeights& rule) override;
  void gate_by_match(const MatchGate& gate) override;
  void convolve(const Convolution& convolution) override;

  /// The first half of `attend`, for `heads[lane]` of each lane, among `all_heads`. Returns the partial
  /// results: a row for each token and lane, with an equal share of the columns for each head of the model.
  /// If it has all lanes and `merges`, the thread that ends a tile's last one does that tile's second half.
  Rows attend_lanes(const Attention& attention, Range all_heads, const std::array<Range, kLanes>& heads,
                    bool merges = false);
  /// The second half. Requires all lanes of this rank's heads.
  void merge_lanes(const Attention& attention, Rows partials);

  /// Writes row `ids[i]` of the matrix, if this rank owns it, to row `places[i]`.
  void look_up(const Matrix& embedding, std::span<const uint32_t> ids, const uint32_t* places, Rows out);
  void hash_ngrams(const NgramHash& hash);
  /// out[t] = scale · in[picks[t]].
  void pick_rows(Rows in, const uint32_t* picks, float scale, Rows out);
  /// RoPE's rotation for each token of the step and each frequency, at the token's position + `shift`.
  void compute_rotations(std::span<const double> frequencies, float amplitude, double shift,
                         kernels::Rotation* out);
  /// logits = cap · tanh(scale · logits / cap). With a cap of 0, it only scales.
  void soft_cap(Rows logits, float scale, float cap);

  // Rows that an f16 cache holds as heads side by side, of which only this rank's move.
  using PlaceOfRow = FunctionRef<std::pair<SequencePages, size_t>(size_t row)>;
  void store_rows(const CacheView& cache, Rows rows, PlaceOfRow place_of);
  void load_rows(const CacheView& cache, Rows rows, PlaceOfRow place_of);

  [[nodiscard]] const kernels::KernelSet& kernel_set() const { return kernels_; }
  [[nodiscard]] const Products& products() const { return products_; }
  [[nodiscard]] Exchanges& exchanges() { return exchanges_; }

 private:
  static constexpr size_t kPartColumns = 1024;

  void add_product(const Product& product) override { products_.add(product); }
  void run_products() override { exchanges_.run_job(products_); }

  [[nodiscard]] std::span<const Tile> cut_into_tiles(const Attention& attention, Range heads,
                                                     size_t tasks_per_tile) const;
  /// Shares out parts of the columns too, since a step may have one token. Each value costs `passes`.
  void for_each_part(Rows rows, size_t passes, FunctionRef<void(size_t token, Range columns)> body) const;
  void keep(std::initializer_list<const History*> histories) const;
  [[nodiscard]] float* scratch_of(size_t thread) const { return &scratch_[thread * thread_floats_]; }

  kernels::KernelSet kernels_;
  Executor& threads_;
  const Batch* batch_ = nullptr;
  size_t thread_floats_;
  std::span<float> scratch_;
  std::span<Tile> tiles_;
  std::span<float> partials_;
  std::span<uint32_t> lanes_done_;  ///< By tile.
  Products products_;
  Exchanges exchanges_;
};

}  // namespace numoe::backend
