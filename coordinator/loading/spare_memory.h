#pragma once

#include "coordinator/loading/card_budget.h"
#include "coordinator/loading/expert_places.h"

namespace numoe::coordinator {

struct SpareUses {
  ExpertCaching caching;
  size_t most_step_tokens;  ///< 0 if the steps must stay as they are.
};

/// Spends what the cards have left beside their layers: on the experts that were asked for, on longer steps
/// if experts are streamed, and on the other experts, as whole layers or in a cache.
void spend_spare_memory(CardBudget& budget, const ExpertPlaces& places, SpareUses uses);

/// Warns of experts that were asked onto a card in vain.
void warn_of_ungranted(const CardBudget& budget, const ExpertPlaces& places);

/// The KV cache is allocated in full, so a long context can crowd the experts out. Says so if the shorter one
/// would give them a tenth of the cards' memory.
void suggest_shorter_context(const CardBudget& budget, const ExpertPlaces& places, uint64_t context);

}  // namespace numoe::coordinator
