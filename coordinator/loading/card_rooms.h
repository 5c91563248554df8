#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/accelerator.h"
#include "coordinator/model_options.h"

namespace numoe::coordinator {

/// The memory that a load may take of a card.
struct CardRoom {
  uint32_t number;
  backend::Card card;
  uint64_t bytes;
  bool is_capped = false;
  uint64_t share = bytes;  ///< Its layers are in proportion to this.

  /// A clause for messages.
  [[nodiscard]] std::string describe() const;
};

/// Cards that stand in for this host's, in a plan.
using DescribedCards = std::optional<std::vector<backend::Card>>;

/// The cards that the options choose, in their order. Throws backend::Unusable if none can be used, and an
/// Error if the options name one that is not among them.
std::vector<CardRoom> find_card_rooms(const ModelOptions& options, const DescribedCards& described);

}  // namespace numoe::coordinator
