#include "engine/families/families.h"

#include <map>

#include "base/error.h"
#include "engine/drafting/draft_head.h"

namespace numoe::engine {

using Family = Transformer(const Keys&, const Weights&);

// Each is defined in a file of this folder.
Family deepseek2, gemma4, glm4moe, glm_dsa, granitemoe, llama, qwen, qwen3moe, qwen3next;

namespace {

Family& family_of(const gguf::ModelFile& file) {
  const std::map<std::string_view, Family*> families{
      {"deepseek2", deepseek2},   {"gemma4", gemma4},       {"glm-dsa", glm_dsa}, {"glm4moe", glm4moe},
      {"granitemoe", granitemoe}, {"llama", llama},         {"qwen2", qwen},      {"qwen3", qwen},
      {"qwen3moe", qwen3moe},     {"qwen3next", qwen3next},
  };
  const Keys keys(file.metadata());
  if (const auto found = families.find(keys.architecture()); found != families.end()) return *found->second;

  if (!assistant_width_key(keys.architecture()).empty())
    throw Error("'{}' is an assistant, which only drafts; give it with -md, and its model with -m",
                file.name());
  std::string names;
  for (const auto& [name, family] : families) names.append(names.empty() ? "" : ", ").append(name);
  throw Error("'{}' is of the family '{}', which numoe does not run; use a model of one of: {}", file.name(),
              keys.architecture(), names);
}

}  // namespace

void require_known_family(const gguf::ModelFile& file) { family_of(file); }

Transformer build_model(const gguf::ModelFile& file, const Site& site) {
  return family_of(file)(Keys(file.metadata()), Weights(site));
}

}  // namespace numoe::engine
