#pragma once

#include "engine/gguf/model_file.h"
#include "engine/rank.h"
#include "launch/options.h"

namespace numoe::launch {

struct LoadSizes {
  uint32_t threads;
  uint32_t step_tokens;
  size_t context;
  uint32_t sequences = 1;
  bool scores_prompts = false;     ///< Else only the last token of each sequence gets logits.
  size_t least_context = context;  ///< A GPU that lacks the memory may shorten the context down to this.
};

/// What the ranks have loaded, and where.
struct LoadedModel {
  control::Load load;
  std::vector<control::RankReport> reports;

  [[nodiscard]] const char* attention() const {
    if (load.has_gpu()) return "gpu";
    return load.attention_on_coordinator() ? "coordinator" : "sharded";
  }
  [[nodiscard]] const char* experts() const { return load.whole_experts() ? "whole" : "sliced"; }
  [[nodiscard]] size_t threads() const;
};

/// Loads the model on all ranks, and logs the placement.
LoadedModel load_model(engine::Rank& ranks, const gguf::ModelFile& file, const EngineOptions& options,
                       LoadSizes sizes);

}  // namespace numoe::launch
