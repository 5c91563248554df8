#include "tools/synth/shapes.h"

#include <array>

#include "base/error.h"

namespace numoe::tools {
namespace {

constexpr std::array kShapes{
    &kGlm47Shape,       &kGlm47FlashShape,  &kGlm51Shape,       &kGemma4Shape,     &kQwen3CoderNextShape,
    &kQwen35SmallShape, &kQwen35LargeShape, &kFlashNextShape,   &kV4FlashShape,    &kGlm53FlashShape,
    &kMiniMaxShape,     &kGptOssSmallShape, &kGptOssLargeShape, &kKimiLinearShape, &kKimiK3Shape};

}  // namespace

void ModelShape::add_mtp_block(ShapeSizes& sizes) const {
  if (!has_mtp_block) throw Error("{} has no MTP block; leave out --mtp", name);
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
  return **shape;
}

}  // namespace numoe::tools
