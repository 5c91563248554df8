#include "launch/model/rope_options.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "engine/load/keys.h"

namespace numoe::launch {
namespace {

void refuse_idle_options(const engine::Keys& keys, const RopeOptions& options) {
  const std::string scaling =
      options.scaling.empty() ? keys.text("rope.scaling.type", "linear") : options.scaling;
  const bool tunes_yarn = options.original_context != 0 || options.beta_fast != 0 || options.beta_slow != 0 ||
                          options.attention_factor != 0;
  if (tunes_yarn && scaling != "yarn")
    throw Error("the --yarn options do nothing without YaRN; add --rope-scaling yarn");
  if (options.factor() != 0 && scaling == "none")
    throw Error("a RoPE scale does nothing while RoPE scaling is 'none'; give --rope-scaling yarn or linear");
  if (!options.scaling.empty() && scaling != "none" && options.factor() == 0 &&
      !keys.has("rope.scaling.factor"))
    throw Error("--rope-scaling {} needs a factor, and the model names none; add --rope-scale N", scaling);
}

}  // namespace

void add_rope_overrides(const gguf::ModelFile& file, const RopeOptions& options, control::Load& load) {
  const engine::Keys keys(file.metadata());
  refuse_idle_options(keys, options);
  const auto add = [&](const char* name) {
    control::KeyOverride* key = load.add_overrides();
    key->set_key(keys.architecture() + ".rope." + name);
    return key;
  };
  if (!options.scaling.empty()) add("scaling.type")->set_text(options.scaling);
  if (options.original_context != 0)
    add("scaling.original_context_length")->set_integer(options.original_context);
  for (const auto& [name, value] : {std::pair{"freq_base", options.base},
                                    {"scaling.factor", options.factor()},
                                    {"scaling.yarn_beta_fast", options.beta_fast},
                                    {"scaling.yarn_beta_slow", options.beta_slow},
                                    {"scaling.attn_factor", options.attention_factor}}) {
    if (value != 0) add(name)->set_real(value);
  }
}

size_t choose_context(const gguf::ModelFile& file, const RopeOptions& options, size_t wanted) {
  const engine::Keys keys(file.metadata());
  size_t longest = keys.size("context_length");
  if (options.factor() != 0 || options.scaling == "none") {
    const size_t original = options.original_context != 0
                                ? options.original_context
                                : keys.size("rope.scaling.original_context_length", longest);
    const double stretched = static_cast<double>(original) * std::max(1.0, options.factor());
    longest = static_cast<size_t>(std::min<double>(stretched, kMostPositions));
  }
  if (wanted > longest)
    spdlog::warn("the model is made for a context of {}, so text beyond that will be poor", longest);
  return wanted != 0 ? wanted : longest;
}

}  // namespace numoe::launch
