#include "engine/families/families.h"

#include <map>

#include "base/error.h"

namespace numoe::engine {

using Family = Architecture(const Keys&, const Weights&);

// Declares a function that a file of this folder defines, and gives its address.
#define NUMOE_FAMILY(function) \
  [] {                         \
    extern Family function;    \
    return function;           \
  }()

/// By the value of "general.architecture".
const std::map<std::string_view, Family*> kFamilies{
    {"deepseek2", NUMOE_FAMILY(deepseek2)},
    {"deepseek4", NUMOE_FAMILY(deepseek4)},
    {"gemma4", NUMOE_FAMILY(gemma4)},
    {"glm-dsa", NUMOE_FAMILY(glm_dsa)},
    {"glm4moe", NUMOE_FAMILY(glm4moe)},
    {"glm5-next", NUMOE_FAMILY(glm5next)},
    {"glm5next", NUMOE_FAMILY(glm5next)},
    {"gpt-oss", NUMOE_FAMILY(gpt_oss)},
    {"granitemoe", NUMOE_FAMILY(granitemoe)},
    {"kimi-k3", NUMOE_FAMILY(kimi_k3)},
    {"kimi-linear", NUMOE_FAMILY(kimi_linear)},
    {"llama", NUMOE_FAMILY(llama)},
    {"minimax-m2", NUMOE_FAMILY(minimax_m2)},
    {"qwen2", NUMOE_FAMILY(qwen)},
    {"qwen3", NUMOE_FAMILY(qwen)},
    {"qwen35", NUMOE_FAMILY(qwen35)},
    {"qwen35moe", NUMOE_FAMILY(qwen35)},
    {"qwen3moe", NUMOE_FAMILY(qwen3moe)},
    {"qwen3next", NUMOE_FAMILY(qwen3next)},
    {"qwen4exp", NUMOE_FAMILY(qwen4exp)},
};

namespace {

Family& family_of(const gguf::ModelFile& file) {
  const Keys keys(file.metadata());
  if (const auto found = kFamilies.find(keys.architecture()); found != kFamilies.end()) return *found->second;

  if (target_of_assistant(keys.architecture()))
    throw Error("'{}' is an assistant, which only drafts; give it with -md, and its model with -m",
                file.name());
  std::string names;
  for (const auto& [name, family] : kFamilies) names.append(names.empty() ? "" : ", ").append(name);
  throw Error("'{}' is of the family '{}', which numoe does not run; use a model of one of: {}", file.name(),
              keys.architecture(), names);
}

}  // namespace

void require_known_family(const gguf::ModelFile& file) { family_of(file); }

Architecture read_architecture(const gguf::ModelFile& file, const Weights& weights) {
  return family_of(file)(Keys(file.metadata()), weights);
}

}  // namespace numoe::engine
