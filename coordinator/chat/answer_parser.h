#pragma once

#include "coordinator/chat/answer_shape.h"
#include "coordinator/chat/reader.h"

namespace numoe::coordinator {

/// An end that the request asks for, before the model's own.
struct EarlyEnd {
  std::string stop_text;  ///< Empty at a second call, where only one is allowed.
};

/// Splits an answer as it is written. What is no well-formed call is text. A call within reasoning counts
/// only if the model ends its answer with it.
std::optional<EarlyEnd> parse_answer(Reader::Source source, const AnswerShape& shape, DeltaSink sink);

enum class CallsFound {
  kNone,      ///< The reader has not moved, and nothing was passed on.
  kBroken,    ///< The last one's arguments are not whole JSON, or it is cut before them and left out.
  kUnclosed,  ///< The arguments are whole, but no marker ends them.
  kClosed,
};

/// Reads a run of calls. A call of a declared tool may lack any marker; any other needs those before its
/// arguments.
CallsFound parse_calls(Reader& reader, const AnswerShape& shape, DeltaSink sink);

/// Reads the arguments of a call whose name is known, if they are an object.
CallsFound parse_arguments(Reader& reader, const AnswerShape& shape, const std::string& tool, DeltaSink sink);

/// Whether a text that is still being written ends in a run of calls, whole or not.
bool may_end_in_calls(std::string_view text, const AnswerShape& shape);

/// Turns arguments that are each between tags into a JSON object, as they come. Returns false where they turn
/// out malformed or cut short, and has passed on nothing if none began.
///
/// Values are not escaped, so a closing tag ends one only where the next argument or the call's end follows.
bool copy_tagged_arguments(Reader& reader, const AnswerShape& shape, const std::string& tool,
                           Reader::Sink json);

}  // namespace numoe::coordinator
