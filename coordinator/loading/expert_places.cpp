#include "coordinator/loading/expert_places.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <regex>
#include <utility>
#include <vector>

#include "base/error.h"

namespace numoe::coordinator {
namespace {

std::optional<size_t> layer_of(const std::string& tensor) {
  size_t layer = 0;
  return std::sscanf(tensor.c_str(), "blk.%zu.", &layer) == 1 ? std::optional(layer) : std::nullopt;
}

std::regex pattern_of(const TensorOverride& rule) {
  try {
    return std::regex(rule.pattern);
  } catch (const std::regex_error& error) {
    throw Error("-ot '{}' has no valid pattern ({}); write a regular expression, as in exps=CPU", rule.text,
                error.what());
  }
}

/// The number of the card that has a tensor, if it is no routed expert.
std::optional<uint32_t> card_with(const std::string& tensor, const control::Load& load,
                                  const engine::GpuNeeds& needs) {
  const std::optional<size_t> layer = layer_of(tensor);
  const auto found = std::ranges::find_if(needs.cards, [&](const engine::CardNeeds& card) {
    if (!layer) return card.has_output && tensor != "token_embd.weight";
    return card.layers.contains(*layer) || (card.has_output && *layer >= needs.model_layers);
  });
  if (found == needs.cards.end()) return std::nullopt;
  return load.gpu().cards(static_cast<int>(found - needs.cards.begin())).number();
}

}  // namespace

ExpertPlaces::ExpertPlaces(const engine::ModelFiles& files, const control::Load& load,
                           const GpuOptions& options)
    : options_(options) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : files.model.tensors()) names.push_back(name);
  if (files.draft && load.drafter() == control::MTP_BLOCK) {
    for (const auto& [name, tensor] : files.draft->tensors()) names.push_back(name);
  }
  for (const TensorOverride& rule : options.overrides) {
    const std::regex pattern = pattern_of(rule);
    bool has_matched = false;
    for (const std::string& name : names) {
      if (!std::regex_search(name, pattern)) continue;
      has_matched = true;
      by_tensor_.emplace(name, &rule);
    }
    if (!has_matched) spdlog::warn("-ot '{}' matches no tensor of this model", rule.text);
  }
  // A layer's experts stay together, and the CPUs are the safer place.
  for (const auto& [name, rule] : by_tensor_) {
    const std::optional<size_t> layer = layer_of(name);
    if (!layer || !is_routed_expert(name)) continue;
    if (rule->device == TensorPlace::kGpu)
      by_layer_.emplace(*layer, Wish{TensorPlace::kGpu, rule->card});
    else
      by_layer_.insert_or_assign(*layer, Wish{rule->device});
  }
}

ExpertPlaces::Wish ExpertPlaces::of_layer(size_t layer) const {
  if (const auto found = by_layer_.find(layer); found != by_layer_.end()) return found->second;
  if (options_.all_experts_on_cpus) return {TensorPlace::kCpu};
  if (options_.expert_layers_on_cpus < 0) return {TensorPlace::kAny};
  return {std::cmp_less(layer, options_.expert_layers_on_cpus) ? TensorPlace::kCpu : TensorPlace::kGpu};
}

void ExpertPlaces::warn_of_unmet(const control::Load& load, const engine::GpuNeeds& needs) const {
  std::vector<std::string_view> unmet;
  for (const auto& [name, rule] : by_tensor_) {
    std::optional<uint32_t> card = card_with(name, load, needs);
    if (const std::optional<size_t> layer = layer_of(name); card && layer && is_routed_expert(name))
      card = of_layer(*layer).card;
    if (card != (rule->device == TensorPlace::kGpu ? std::optional(rule->card) : std::nullopt))
      unmet.push_back(name);
  }
  if (unmet.empty()) return;
  spdlog::warn(
      "-ot cannot place {} tensors, such as {}: it moves only all routed experts of a layer, within those "
      "that -ngl gives the GPU",
      unmet.size(), unmet[0]);
}

}  // namespace numoe::coordinator
