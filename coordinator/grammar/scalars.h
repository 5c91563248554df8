#pragma once

// The strings and numbers that fit a schema. Empty if none do.

#include <optional>

#include "coordinator/grammar/grammar.h"
#include "coordinator/json.h"

namespace numoe::coordinator {

/// Without its quotes; see Characters::spell for `escapes`.
std::optional<Grammar::Id> add_string(Grammar& grammar, const Json& schema, bool escapes);
std::optional<Grammar::Id> add_number(Grammar& grammar, const Json& schema, bool whole);

/// Of a keyword such as "minItems".
uint32_t count_in(const Json& schema, const char* keyword, uint32_t fallback);

bool is_within_bounds(const Json& schema, double value);

}  // namespace numoe::coordinator
