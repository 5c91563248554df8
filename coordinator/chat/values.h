#pragma once

// The values that models write in tool calls, turned into JSON as they come.

#include "coordinator/chat/parameter.h"
#include "coordinator/chat/reader.h"
#include "coordinator/grammar/notation.h"
#include "coordinator/json.h"

namespace numoe::coordinator {

/// Templates print a call's earlier values as Python does, and models copy that.
std::string_view from_python(std::string_view word);

/// Returns false where the value turns out malformed or cut short.
bool copy_value(Reader& reader, const Notation& notation, Reader::Sink json);

/// Of a value that has no quotes and lasts until an end tag.
bool copy_tagged_value(Reader& reader, const Notation& notation, const Parameter& parameter,
                       Reader::Sink json);

/// As much of an object as a text holds that may be cut short or malformed.
Json salvage_object(std::string_view text);

}  // namespace numoe::coordinator
