#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/blocks/residual.h"
#include "engine/blocks/state_log.h"

namespace numoe::engine {

struct Branch {
  std::unique_ptr<Connection> connection;
  std::unique_ptr<Block> block;
};

struct Layer {
  Branch attention;
  Branch ffn;
  std::unique_ptr<Prelude> prelude = nullptr;
};

/// Layers in stages, each with its own Plan. The other ranks pass through a stage owning nothing. The first
/// stage takes the input, and the last gives the result.
class LayerStack {
 public:
  LayerStack(size_t width, size_t streams) : width_(width), streams_(streams) {}

  void add_stage(const Weights& placed);
  /// To the latest stage.
  void add_layer(Layer layer);
  /// From now on, what the last layer gives is logged.
  void log_states(const StateLog& log) { log_.emplace(log); }

  [[nodiscard]] std::span<const Layer> layers() const { return layers_; }
  /// The same weights, placed as a layer is.
  [[nodiscard]] Weights beside(size_t layer, const Weights& weights) const;
  [[nodiscard]] Range layers_on(Device device) const;
  /// The layers of which a rank has a share on its CPUs.
  [[nodiscard]] Range layers_of(size_t rank) const;

  [[nodiscard]] Pass at_entry(const Pass& pass) const { return pass.on(stages_.front().plan); }
  [[nodiscard]] Pass at_exit(const Pass& pass) const { return pass.on(stages_.back().plan); }
  /// With all its streams.
  [[nodiscard]] Rows input(size_t tokens) { return stages_.front().residual.reset(tokens); }

  /// Runs the layers on `input`, and returns the rows of the batch's outputs as the `exit` reads them. If
  /// there are none, a rank returns as soon as its own layers are done.
  Rows apply(const Pass& pass, StreamReader& exit);

 private:
  struct PlacedStage : Stage {
    Shares sent_columns;
    Shares needed_columns;
    Residual residual;
    Rows on_host;  ///< Through which the residual leaves a card.
  };

  static void hand_over(const Pass& pass, PlacedStage& from, PlacedStage& to);
  void run_layers(const Pass& pass, PlacedStage& stage);

  size_t width_;
  size_t streams_;
  std::vector<Layer> layers_;
  std::vector<PlacedStage> stages_;
  std::optional<StateLog> log_;
};

}  // namespace numoe::engine
