#include "launch/model/expert_wishes.h"

#include <spdlog/spdlog.h>

#include <regex>

#include "base/error.h"
#include "base/text.h"

namespace numoe::launch {
namespace {

struct Rule {
  std::regex pattern;
  Wish wish;
};

Rule parse_rule(const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::string place = equals == std::string::npos ? "" : ascii_lowercase(text.substr(equals + 1));
  if (place != "cpu" && place != "cuda_host" && place != "cuda0")
    throw Error("-ot '{}' names no place that numoe has; write PATTERN=CPU or PATTERN=CUDA0", text);
  try {
    return {std::regex(text.substr(0, equals)), place == "cuda0" ? Wish::kGpu : Wish::kCpu};
  } catch (const std::regex_error& error) {
    throw Error("-ot '{}' has no valid pattern ({}); write a regular expression, as in exps=CPU", text,
                error.what());
  }
}

/// A comma or a semicolon ends a rule only after its place, since a pattern may have them too.
std::vector<std::string> split_rules(const std::vector<std::string>& lists) {
  const std::regex rule("([^=]+=?[^,;]*|[^,;]+)[,;]*");
  std::vector<std::string> rules;
  for (const std::string& list : lists)
    rules.insert(rules.end(), std::sregex_token_iterator(list.begin(), list.end(), rule, 1), {});
  return rules;
}

std::optional<size_t> layer_of(const std::string& tensor) {
  size_t layer = 0;
  return std::sscanf(tensor.c_str(), "blk.%zu.", &layer) == 1 ? std::optional(layer) : std::nullopt;
}

bool is_routed_expert(const std::string& tensor) { return tensor.find("_exps.") != std::string::npos; }

}  // namespace

ExpertWishes::ExpertWishes(const gguf::ModelFile& file, const GpuOptions& options) : options_(options) {
  for (const std::string& text : split_rules(options.overrides)) {
    const Rule rule = parse_rule(text);
    bool has_matched = false;
    for (const auto& [name, tensor] : file.tensors()) {
      if (!std::regex_search(name, rule.pattern)) continue;
      has_matched = true;
      by_tensor_.emplace(name, rule.wish);
    }
    if (!has_matched) spdlog::warn("-ot '{}' matches no tensor of this model", text);
  }
  // A layer's experts stay together, and the CPUs are the safer place.
  for (const auto& [name, wish] : by_tensor_) {
    const std::optional<size_t> layer = layer_of(name);
    if (layer && is_routed_expert(name) && by_layer_[*layer] != Wish::kCpu) by_layer_[*layer] = wish;
  }
}

Wish ExpertWishes::of_layer(size_t layer) const {
  if (const auto found = by_layer_.find(layer); found != by_layer_.end()) return found->second;
  if (options_.all_experts_on_cpus) return Wish::kCpu;
  if (options_.expert_layers_on_cpus < 0) return Wish::kNone;
  return std::cmp_less(layer, options_.expert_layers_on_cpus) ? Wish::kCpu : Wish::kGpu;
}

void ExpertWishes::warn_of_unmet(size_t first_gpu_layer) const {
  std::vector<std::string_view> unmet;
  for (const auto& [name, wish] : by_tensor_) {
    const std::optional<size_t> layer = layer_of(name);
    bool is_on_gpu = layer ? *layer >= first_gpu_layer : name != "token_embd.weight";
    if (layer && is_routed_expert(name)) is_on_gpu = is_on_gpu && of_layer(*layer) == Wish::kGpu;
    if (is_on_gpu != (wish == Wish::kGpu)) unmet.push_back(name);
  }
  if (unmet.empty()) return;
  spdlog::warn(
      "-ot cannot place {} tensors, such as {}: it moves only all routed experts of a layer, within those "
      "that -ngl gives the GPU",
      unmet.size(), unmet[0]);
}

}  // namespace numoe::launch
