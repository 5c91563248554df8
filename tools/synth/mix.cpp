#include "tools/synth/mix.h"

#include <array>
#include <map>

#include "tools/weight_types.h"

namespace numoe::tools {

/// The output matrix is always Q6_K. Attention's values and the down matrices get more bits, most in some
/// layers.
struct MixRecipe {
  std::string_view name;
  std::string_view usual;
  std::string_view sensitive;
  std::string_view most_sensitive;
  bool (*is_most_sensitive)(size_t layer, size_t layers, bool is_down);
};

namespace {

bool in_half_of_layers(size_t layer, size_t layers, bool /*is_down*/) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

template <size_t Share, size_t ValueLayers>
bool in_first_layers(size_t layer, size_t layers, bool is_down) {
  return layer < (is_down ? layers / Share : ValueLayers);
}

// As seen in llama-quantize --dry-run. That counts only the layers with a value matrix, which moves a few
// megabytes in a model where some lack one.
constexpr std::array kMixRecipes{MixRecipe{"Q3_K_M", "Q3_K", "Q4_K", "Q5_K", in_first_layers<16, 2>},
                                 MixRecipe{"Q4_K_S", "Q4_K", "Q4_K", "Q5_K", in_first_layers<8, 4>},
                                 MixRecipe{"Q4_K_M", "Q4_K", "Q4_K", "Q6_K", in_half_of_layers},
                                 MixRecipe{"Q5_K_S", "Q5_K", "Q5_K", "Q5_K", in_half_of_layers},
                                 MixRecipe{"Q5_K_M", "Q5_K", "Q5_K", "Q6_K", in_half_of_layers}};

std::string_view type_in_mix(const MixRecipe& recipe, const std::string& name, size_t layers) {
  if (!name.starts_with("blk.")) return name.starts_with("output.") ? "Q6_K" : recipe.usual;
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (has(".attn_output.")) return recipe.sensitive;
  if (!has(".ffn_down") && !has(".attn_v.") && !has(".attn_qkv.")) return recipe.usual;
  return recipe.is_most_sensitive(std::stoul(name.substr(4)), layers, has(".ffn_down"))
             ? recipe.most_sensitive
             : recipe.sensitive;
}

}  // namespace

Mix Mix::named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const MixRecipe& recipe : kMixRecipes) {
    if (ascii_lowercase(recipe.name) == ascii_lowercase(name))
      return {*kernels::find_weight_format(recipe.usual), &recipe};
    names.push_back(recipe.name);
  }
  try {
    return {weight_format_named(name, false)};
  } catch (const Error& error) {
    throw Error("{}, {}", error.what(), fmt::join(names, ", "));
  }
}

// As in published files: IQ types and MXFP4 are for the routed experts, and rows that are no whole blocks
// have blocks of 32.
const kernels::WeightFormat& Mix::format_for(const std::string& name, size_t depth, size_t layers) const {
  if (recipe == nullptr) {
    const bool suits =
        (!usual.name.starts_with("IQ") && usual.name != "MXFP4") || name.ends_with("_exps.weight");
    return depth % usual.block_values == 0 && suits ? usual : kernels::kQ8Format;
  }
  const std::map<std::string_view, std::string_view> with_short_blocks{
      {"Q3_K", "Q4_0"}, {"Q4_K", "Q5_0"}, {"Q5_K", "Q5_1"}, {"Q6_K", "Q8_0"}};
  const std::string_view type = type_in_mix(*recipe, name, layers);
  return *kernels::find_weight_format(depth % usual.block_values == 0 ? type : with_short_blocks.at(type));
}

}  // namespace numoe::tools
