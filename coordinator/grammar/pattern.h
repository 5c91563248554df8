#pragma once

#include "coordinator/grammar/grammar.h"

namespace numoe::coordinator {

/// The texts in which an ECMAScript regular expression finds a match; see Characters::spell for `escapes`.
/// Throws an Error that names what it cannot enforce, such as a look-ahead.
Grammar::Id add_pattern(Grammar& grammar, std::string_view pattern, bool escapes);

}  // namespace numoe::coordinator
