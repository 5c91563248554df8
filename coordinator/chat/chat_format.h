#pragma once

#include "coordinator/chat/answer_grammar.h"
#include "coordinator/chat/efforts.h"
#include "coordinator/chat/history_fitter.h"
#include "coordinator/chat/jinja.h"
#include "coordinator/chat/marker_guard.h"
#include "coordinator/grammar/token_texts.h"
#include "coordinator/scheduling/task.h"

namespace numoe::coordinator {

struct ChatSettings {
  std::string chat_template;      ///< Empty is the model's own.
  std::string variables = "{}";   ///< For the template, as a JSON object.
  int64_t reasoning_budget = -1;  ///< -1 is no limit.
  bool shows_control_tokens = false;
};

/// A conversation as templates take it: each message's content is a string, and a call's arguments an object.
struct Conversation {
  Json messages = Json::array();
  Json tools = Json::array();
  Json variables = Json::object();
  AnswerRules rules;
  std::optional<bool> reasons;    ///< Empty leaves it to the template.
  int64_t reasoning_budget = -1;  ///< The lower of it and the settings' holds.
};

struct ChatPrompt {
  std::string guarded_text;  ///< With the guard in whatever only looks like a marker.
  std::string guard;
  AnswerShape shape;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::vector<Token> tokens(const Tokenizer& tokenizer,
                                          std::optional<size_t> context = {}) const {
    return tokenizer.encode(guarded_text, {.guard = guard, .context = context});
  }
};

/// How one model's conversations become prompts. Any thread may use it.
class ChatFormat {
 public:
  ChatFormat(const gguf::Metadata& metadata, const Tokenizer& tokenizer, const ChatSettings& settings);

  [[nodiscard]] const std::string& source() const { return jinja_.source(); }
  [[nodiscard]] const TokenTexts& texts() const { return texts_; }
  [[nodiscard]] const Json& variables() const { return variables_; }

  /// If the last message is the assistant's, and has no whole call, the answer continues it.
  ChatPrompt render(Conversation conversation);
  /// Gives a task the prompt, the grammar and the reasoning budget of a conversation. Throws
  /// PromptTooLong if the context cannot hold it.
  AnswerShape prepare(Conversation conversation, size_t context, Task& task);

 private:
  /// Empty if the template refuses these roles. "call" is an assistant that calls a tool.
  [[nodiscard]] std::string render_sample(std::initializer_list<const char*> roles);
  [[nodiscard]] bool knows_effort(std::string_view effort);
  [[nodiscard]] std::string apply_template(Json variables, Json messages, Json tools);
  [[nodiscard]] Json variables_for(Conversation& conversation) const;
  [[nodiscard]] std::optional<size_t> budget_for(const Conversation& conversation) const;

  const Tokenizer& tokenizer_;
  Jinja jinja_;
  const Dialect& dialect_;
  TokenTexts texts_;
  MarkerGuard marker_guard_;
  Json variables_;
  int64_t reasoning_budget_;
  Efforts efforts_;
  HistoryFitter fitter_;
  MarkerTokens markers_;
};

}  // namespace numoe::coordinator
