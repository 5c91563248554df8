#include "launch/synth/shapes.h"

#include <array>

#include "base/error.h"

namespace numoe::launch {
namespace {

constexpr std::array kShapes{
    ModelShape{"glm-4.7",
               {.layers = 92, .dense_layers = 3, .experts = 160, .active_experts = 8, .vocabulary = 151552},
               describe_glm_4_7,
               /*has_mtp_block=*/true},
    ModelShape{"glm-4.7-flash",
               {.layers = 47, .dense_layers = 1, .experts = 64, .active_experts = 4, .vocabulary = 154880},
               describe_glm_4_7_flash,
               /*has_mtp_block=*/true},
    ModelShape{"glm-5.1",
               {.layers = 78, .dense_layers = 3, .experts = 256, .active_experts = 8, .vocabulary = 154880},
               describe_glm_5_1,
               /*has_mtp_block=*/true},
    ModelShape{"gemma-4-26b",
               {.layers = 30, .dense_layers = 0, .experts = 128, .active_experts = 8, .vocabulary = 262144},
               describe_gemma_4_26b,
               /*has_mtp_block=*/false,
               kGemmaLayerPeriod},
    ModelShape{"qwen3-coder-next",
               {.layers = 48, .dense_layers = 0, .experts = 512, .active_experts = 10, .vocabulary = 151936},
               describe_qwen3_coder_next,
               /*has_mtp_block=*/false,
               kQwenNextLayerPeriod},
};

}  // namespace

void ModelShape::add_mtp_block(ShapeSizes& sizes) const {
  if (!has_mtp_block) throw Error("{} has no MTP block; ask for one only with a GLM shape", name);
  sizes.draft_layers = 1;
}

std::string shape_names() {
  std::array<std::string_view, kShapes.size()> names;
  std::ranges::transform(kShapes, names.begin(), &ModelShape::name);
  return fmt::to_string(fmt::join(names, ", "));
}

const ModelShape& shape_named(const std::string& name) {
  const auto* shape = std::ranges::find(kShapes, name, &ModelShape::name);
  if (shape == kShapes.end())
    throw Error("there is no shape '{}'; give --shape one of: {}", name, shape_names());
  return *shape;
}

}  // namespace numoe::launch
