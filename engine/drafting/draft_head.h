#pragma once

#include "engine/blocks/gathered_product.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

/// A drafter that goes on from the model's state h behind a token t, to guess the token after t:
///
///   g = output_norm(layers(projection · (embedding[t] ‖ h)));   logits = head · g
///
/// For a further guess, g takes the place of h.
struct DraftHead {
  /// Returns logits as Transformer::forward does. See Step::Kind for what `drafts_on` means.
  Rows forward(const Pass& pass, bool drafts_on);

  Embedding embedding;
  StateLog model_states;
  StateLog own_states;
  Rows joined;
  std::optional<RmsNorm> embedding_norm = {};
  std::optional<RmsNorm> state_norm = {};
  GatheredProduct projection;
  LayerStack stack;
  RmsNorm output_norm;
  std::optional<GatheredProduct> widening = {};  ///< Of g to the model's width, where they differ.
  OutputHead head;
};

/// A drafter's tensors, placed as a plan says.
using PlaceWeights = FunctionRef<Weights(const Plan&)>;

/// What a draft head is built from.
struct DraftParts {
  Transformer& model;
  const Weights& model_end;  ///< The model's tensors, placed as its last layer is.
  const Weights& weights;    ///< The drafter's, placed as the model's embedding is.
  PlaceWeights place;

  /// Has the model log its states.
  [[nodiscard]] StateLog log_model_states(Caches& caches, Retention retention) const;
  /// `end` is placed as the drafter's head is.
  [[nodiscard]] StateLog own_state_log(const Weights& end) const;
};

DraftHead mtp_block(const DraftParts& parts);
DraftHead gemma4_assistant(const Keys& keys, const DraftParts& parts);

/// The models that a draft file was made for.
struct DraftTarget {
  std::string architecture;
  std::string width_key;  ///< In the draft file.
};

/// Empty unless the architecture is an assistant's.
std::optional<DraftTarget> target_of_assistant(const std::string& architecture);

}  // namespace numoe::engine
