#pragma once

#include <string>
#include <vector>

#include "coordinator/model_options.h"

namespace numoe::coordinator {

/// The memory that a load may take of a card.
struct CardRoom {
  uint32_t number;
  std::string name;
  uint64_t bytes;
  bool is_capped = false;
  uint64_t share = bytes;  ///< Its layers are in proportion to this.

  /// A clause for messages.
  [[nodiscard]] std::string describe() const;
};

/// The cards that the options choose, in their order. Throws backend::Unusable if none can be used, and an
/// Error if the options name one that is not among them.
std::vector<CardRoom> find_card_rooms(const ModelOptions& options);

}  // namespace numoe::coordinator
