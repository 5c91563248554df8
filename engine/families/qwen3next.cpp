// Qwen3-Next and Qwen3-Coder-Next. Qwen3.5, 3.6 and 3.8 differ only in how a file orders its value heads.

#include "engine/families/qwen_hybrid.h"

namespace numoe::engine {

Architecture qwen3next(const Keys& keys, const Weights& weights) {
  return QwenHybrid(keys, weights, true).plain();
}

Architecture qwen35(const Keys& keys, const Weights& weights) {
  QwenHybrid parts(keys, weights, keys.architecture() == "qwen35moe");
  parts.delta_net.tiles_values = true;
  return parts.plain();
}

}  // namespace numoe::engine
