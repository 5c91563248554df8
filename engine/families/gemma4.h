#pragma once

#include "engine/blocks/transformer.h"

namespace numoe::engine {

/// A layer of Gemma 4 or of its assistant.
Layer gemma4_layer(const Keys& keys, const TransformerConfig& model, const Weights& layer,
                   std::unique_ptr<Block> attention);

}  // namespace numoe::engine
