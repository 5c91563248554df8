#pragma once

#include <string_view>

#include "tools/synth/random_model.h"

namespace numoe::tools {

/// What may be cut down so that a shape fits a machine. Widths never are.
struct ShapeSizes {
  size_t layers;
  size_t dense_layers;
  size_t experts;
  size_t active_experts;
  size_t vocabulary;
  size_t draft_layers = 0;  ///< MTP blocks, after the layers.
};

struct ModelShape {
  std::string_view name;
  ShapeSizes real_sizes;
  void (*describe)(RandomModel& model, const ShapeSizes& sizes);
  bool has_mtp_block;
  size_t layer_period = 1;  ///< The kinds of layer repeat after this many.

  /// Throws an Error if the real model has none.
  void add_mtp_block(ShapeSizes& sizes) const;
};

std::string shape_names();
/// Throws an Error for an unknown name.
const ModelShape& shape_named(const std::string& name);

// Each family has a file.
extern const ModelShape kGlm47Shape, kGlm47FlashShape, kGlm51Shape, kGemma4Shape, kQwen3CoderNextShape,
    kQwen35SmallShape, kQwen35LargeShape, kFlashNextShape, kV4FlashShape, kGlm53FlashShape, kMiniMaxShape,
    kGptOssSmallShape, kGptOssLargeShape, kKimiLinearShape, kKimiK3Shape;

}  // namespace numoe::tools
