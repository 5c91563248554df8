#pragma once

// The parts of a conversation that all three chat APIs have.

#include "coordinator/chat/chat_format.h"
#include "coordinator/server/field.h"

namespace numoe::coordinator {

/// Of a string, or of a list of text parts. Any other kind of part is refused.
std::string read_content(const Field& content, std::string_view separator);
/// "developer" becomes "system".
std::string read_role(const Field& role);

/// From an object, or from its JSON text, which may have been cut short.
Json make_call(const Field& id, const std::string& name, const Field& arguments);
Json make_tool(const std::string& name, const Field& source, const std::string& schema_key);
const std::string& read_tool_name(const Field& name);

/// OpenAI's `tool_choice`, in either of its forms, and `parallel_tool_calls`.
void read_tool_choice(const Field& body, AnswerRules& rules);
void read_effort(const Field& effort, Conversation& conversation);

/// With `chat_template_kwargs` and `reasoning_budget`. Throws a Refusal if it has no messages.
void finish_conversation(const Field& body, const Field& messages, Conversation& conversation);

}  // namespace numoe::coordinator
