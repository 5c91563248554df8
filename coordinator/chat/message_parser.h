#pragma once

#include "coordinator/chat/deltas.h"

namespace numoe::coordinator {

/// Splits an answer in Harmony, gpt-oss's format. Each of its messages is a header and a text:
///
///     <|start|>assistant<|channel|>CHANNEL to=functions.NAME <|constrain|>json<|message|>TEXT<|end|>
///
/// One to a function is a call, wherever its header says so. Otherwise the channel `analysis` is reasoning,
/// and the others are content.
void parse_messages(Reader& reader, const AnswerShape& shape, Gate& gate);

}  // namespace numoe::coordinator
