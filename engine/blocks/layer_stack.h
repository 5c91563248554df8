#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/blocks/block.h"
#include "engine/blocks/state_log.h"

namespace numoe::engine {

/// x += attention(attention_norm(x)), then x += ffn(ffn_norm(x)).
struct Layer {
  RmsNorm attention_norm;
  std::unique_ptr<Block> attention;
  RmsNorm ffn_norm;
  std::unique_ptr<Block> ffn;
  std::optional<RmsNorm> after_attention = {};  ///< Of the branch, before it is added.
  std::optional<RmsNorm> after_ffn = {};
  float output_scale = 1;  ///< Of x itself.
};

/// Layers in *stages*: neighbouring layers that one team runs, or the GPU. The other ranks pass through a
/// stage owning nothing. The first stage takes the input, and the last, which is the GPU or the first team
/// again, gives the result.
class LayerStack {
 public:
  LayerStack(size_t width, float branch_scale) : width_(width), branch_scale_(branch_scale) {}

  /// Nothing returns from the GPU to the CPUs.
  void add_stage(const Weights& placed);
  /// To the latest stage.
  void add_layer(Layer layer);
  /// From now on, what the last layer gives is logged.
  void log_states(const StateLog& log) { log_.emplace(log); }

  [[nodiscard]] std::span<const Layer> layers() const { return layers_; }
  [[nodiscard]] const Plan& plan_of(size_t layer) const;
  /// The layers of which a rank has a share on its CPUs.
  [[nodiscard]] Range layers_of(size_t rank) const;

  [[nodiscard]] Pass at_entry(const Pass& pass) const { return stages_.front().lead(pass); }
  [[nodiscard]] Pass at_exit(const Pass& pass) const { return stages_.back().lead(pass); }
  [[nodiscard]] Rows input(size_t tokens) const { return stages_.front().residual.first(tokens); }

  /// Runs the layers on `input`, and returns the rows of the batch's outputs after the `norm`. If there are
  /// none, a rank returns as soon as its own layers are done.
  Rows apply(const Pass& pass, const RmsNorm& norm);

 private:
  struct Stage {
    Plan plan;
    gpu::Device* device;
    Range layers;
    Shares sent_columns;
    Shares needed_columns;
    Rows residual;
    Rows normalized;

    [[nodiscard]] Pass lead(const Pass& pass) const { return pass.led_by(plan.leads(), device); }
  };

  static Rows hand_over(const Pass& pass, const Stage& from, const Stage& to, Rows residual);
  Rows run_layers(const Pass& pass, const Stage& stage, Rows residual);
  void add_branch(const Pass& pass, Rows branch, const std::optional<RmsNorm>& norm, float output_scale,
                  Rows residual) const;

  size_t width_;
  float branch_scale_;
  std::vector<Layer> layers_;
  std::vector<Stage> stages_;
  std::optional<StateLog> log_;
};

}  // namespace numoe::engine
