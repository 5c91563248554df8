#pragma once

#include "coordinator/grammar/grammar.h"
#include "coordinator/grammar/notation.h"
#include "coordinator/json.h"

namespace numoe::coordinator {

/// Adds a rule whose every text fits a JSON Schema. It does not have every text that fits: properties come in
/// the order of the schema, and no others with them. Throws an Error that names what it cannot enforce.
Grammar::Id add_schema(Grammar& grammar, const Json& schema, const Notation& notation = kJsonNotation);

}  // namespace numoe::coordinator
