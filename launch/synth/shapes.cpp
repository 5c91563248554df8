#include "launch/synth/shapes.h"

#include <array>

#include "base/error.h"

namespace numoe::launch {
namespace {

constexpr std::array kShapes{
    ModelShape{"glm-4.7",
               {.layers = 92, .dense_layers = 3, .experts = 160, .active_experts = 8, .vocabulary = 151552},
               describe_glm_4_7},
    ModelShape{"glm-4.7-flash",
               {.layers = 47, .dense_layers = 1, .experts = 64, .active_experts = 4, .vocabulary = 154880},
               describe_glm_4_7_flash},
    ModelShape{"glm-5.1",
               {.layers = 78, .dense_layers = 3, .experts = 256, .active_experts = 8, .vocabulary = 154880},
               describe_glm_5_1},
    ModelShape{"gemma-4-26b",
               {.layers = 30, .dense_layers = 0, .experts = 128, .active_experts = 8, .vocabulary = 262144},
               describe_gemma_4_26b,
               kGemmaLayerPeriod},
    ModelShape{"qwen3-coder-next",
               {.layers = 48, .dense_layers = 0, .experts = 512, .active_experts = 10, .vocabulary = 151936},
               describe_qwen3_coder_next,
               kQwenNextLayerPeriod},
};

}  // namespace

void ModelShape::add_mtp_block(ShapeSizes& sizes) const {
  if (!name.starts_with("glm")) throw Error("{} has no MTP block; ask for one only with a GLM shape", name);
  sizes.draft_layers = 1;
}

const ModelShape& shape_named(const std::string& name) {
  std::vector<std::string_view> names;
  for (const ModelShape& shape : kShapes) {
    if (shape.name == name) return shape;
    names.push_back(shape.name);
  }
  throw Error("there is no shape '{}'; give --shape one of: {}", name, fmt::join(names, ", "));
}

}  // namespace numoe::launch
