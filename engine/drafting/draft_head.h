#pragma once

#include "engine/blocks/gathered_product.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

/// A drafter that goes on from the model's state h behind a token t, to guess the token after t:
///
///   g = exit(layers(projection · (embedding[t] ‖ h)));   logits = head · g
///
/// For a further guess, g takes the place of h. With several streams, each has its own h, and what the
/// layers leave in it takes that place.
struct DraftHead {
  /// Returns logits as Transformer::forward does. See Step::Kind for what `drafts_on` means.
  Rows forward(const Pass& pass, bool drafts_on);

  Embedding embedding;
  StateLog model_states;
  StateLog own_states;
  Rows states;
  Rows joined;  ///< Stream by stream, then token by token.
  Norm embedding_norm = {};
  std::vector<Norm> state_norms = {Norm{}};  ///< By stream.
  GatheredProduct projection;
  LayerStack stack;
  std::unique_ptr<StreamReader> exit;
  std::optional<GatheredProduct> widening = {};  ///< Of g to the model's width, where they differ.
  OutputHead head;
};

/// What a draft head is built from.
struct DraftParts {
  Transformer& model;
  const Architecture& architecture;
  const Weights& model_end;  ///< The model's tensors, placed as its last layer is.
  const Weights& weights;    ///< The drafter's, placed as the model's embedding is.

  /// Has the model log its states.
  [[nodiscard]] StateLog log_model_states(Caches& caches, Retention retention) const;
  /// `writers` is placed as what computes those states.
  [[nodiscard]] StateLog own_state_log(const Weights& writers) const;
  [[nodiscard]] size_t streams() const { return architecture.make_mtp_exit ? model.config.streams : 1; }
};

/// The block for multi-token prediction (MTP): one more layer of the model's own architecture.
DraftHead mtp_block(const DraftParts& parts);

}  // namespace numoe::engine
