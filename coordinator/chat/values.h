#pragma once

// The values that models write in tool calls, turned into JSON as they come.

#include "coordinator/chat/reader.h"
#include "coordinator/grammar/notation.h"
#include "coordinator/json.h"

namespace numoe::coordinator {

/// Returns false where the value turns out malformed or cut short.
bool copy_value(Reader& reader, const Notation& notation, Reader::Sink json);

/// Of a value that has no quotes and lasts until an end tag. `types` are those of JsonTypes that it may have.
bool copy_tagged_value(Reader& reader, const Notation& notation, unsigned types, Reader::Sink json);

/// As much of an object as a text holds that may be cut short or malformed.
Json salvage_object(std::string_view text);

}  // namespace numoe::coordinator
