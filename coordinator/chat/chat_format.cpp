#include "coordinator/chat/chat_format.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/text.h"

namespace numoe::coordinator {
namespace {

constexpr std::string_view kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor "
    "%}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

std::string choose_template(const gguf::Metadata& metadata, const std::string& wanted) {
  if (wanted == "chatml") return std::string(kChatMl);
  if (!wanted.empty()) return wanted;
  if (metadata.has("tokenizer.chat_template")) return metadata.get<std::string>("tokenizer.chat_template");
  spdlog::warn("the model has no chat template, so ChatML stands in; name its own with --chat-template-file");
  return std::string(kChatMl);
}

/// For a template that takes only one system message: those at the start join it, and later ones the user's.
Json with_one_system_message(const Json& messages) {
  Json result = Json::array();
  bool follows_system = false;
  for (Json message : messages) {
    const bool is_system = message["role"] == "system";
    if (is_system && !result.empty() && result.back()["role"] != "system") message["role"] = "user";
    if ((is_system || follows_system) && !result.empty() && result.back()["role"] == message["role"])
      result.back()["content"].get_ref<std::string&>() += "\n\n" + message["content"].get<std::string>();
    else
      result.push_back(message);
    follows_system = is_system;
  }
  return result;
}

std::vector<Tool> tools_of(const Json& tools) {
  std::vector<Tool> result;
  for (const Json& tool : tools) {
    const Json& function = tool["function"];
    result.push_back({function["name"], member(function, "parameters"), member(function, "strict") == true});
  }
  return result;
}

}  // namespace

ChatFormat::ChatFormat(const gguf::Metadata& metadata, const Tokenizer& tokenizer,
                       const ChatSettings& settings)
    : tokenizer_(tokenizer),
      jinja_(choose_template(metadata, settings.chat_template)),
      dialect_(dialect_of(jinja_.source())),
      texts_(tokenizer,
             [&](std::string_view spelling) {
               return settings.shows_control_tokens || dialect_.uses(spelling);
             }),
      variables_(Json::object()),
      reasoning_budget_(settings.reasoning_budget) {
  for (const std::string role : {"bos", "eos"}) {
    if (const auto token = tokenizer.token_in_key(metadata, role))
      variables_[role + "_token"] = tokenizer.decode(*token);
  }
  variables_.update(parse_json(settings.variables));
  takes_later_system_messages_ = takes_later_system_messages();
}

bool ChatFormat::takes_later_system_messages() {
  constexpr const char* kProbe = "a later system message";
  Conversation conversation;
  for (const char* role : {"system", "user", "assistant", "system", "user"})
    conversation.messages.push_back(
        {{"role", role}, {"content", conversation.messages.size() == 3 ? kProbe : "text"}});
  try {
    return render(conversation).text.find(kProbe) != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

std::optional<size_t> ChatFormat::budget_for(const Conversation& conversation) const {
  const size_t budget =
      std::min(static_cast<size_t>(conversation.reasoning_budget), static_cast<size_t>(reasoning_budget_));
  return budget == SIZE_MAX ? std::nullopt : std::optional(budget);
}

ChatPrompt ChatFormat::render(const Conversation& conversation) {
  using Start = AnswerShape::Start;
  Json messages =
      takes_later_system_messages_ ? conversation.messages : with_one_system_message(conversation.messages);
  Json begun;
  if (messages.size() > 1 && messages.back()["role"] == "assistant" &&
      !messages.back().contains("tool_calls")) {
    begun = messages.back();
    messages.erase(messages.size() - 1);
  }
  Json variables = variables_;
  if (conversation.reasons) variables["enable_thinking"] = *conversation.reasons;
  if (budget_for(conversation) == 0) variables["enable_thinking"] = false;
  variables.update(conversation.variables);
  variables.update(
      {{"tools", conversation.tools.empty() ? Json() : conversation.tools}, {"add_generation_prompt", true}});
  variables.emplace("documents", nullptr);
  variables["messages"] = std::move(messages);

  ChatPrompt prompt{jinja_.render(std::move(variables)),
                    {&dialect_, Start::kFresh, tools_of(conversation.tools)}};
  const std::string_view end = trimmed(prompt.text);
  if (end.ends_with(dialect_.open_reasoning)) prompt.shape.start = Start::kInReasoning;
  if (end.ends_with(dialect_.close_reasoning)) prompt.shape.start = Start::kAfterReasoning;
  if (begun.is_null() || begun["content"].get_ref<const std::string&>().empty()) return prompt;
  if (prompt.shape.start == Start::kInReasoning)
    prompt.text.append(begun.value("reasoning_content", "")).append(dialect_.close_reasoning);
  prompt.text += begun["content"].get<std::string>();
  prompt.shape.start = Start::kInContent;
  return prompt;
}

AnswerShape ChatFormat::prepare(const Conversation& conversation, Task& task) {
  using Start = AnswerShape::Start;
  auto [text, shape] = render(conversation);
  task.prompt = tokenizer_.encode(text);
  // A model that was never taught to reason would take the opening marker as a way out of a format.
  const bool reasons = source().find(dialect_.close_reasoning) != std::string::npos;
  AnswerShape enforced = shape;
  if (!reasons && shape.start == Start::kFresh) enforced.start = Start::kAfterReasoning;
  task.grammar = answer_grammar(enforced, conversation.rules);
  if (conversation.rules.calls == AnswerRules::Calls::kNone) shape.tools.clear();
  shape.is_json_or_calls = conversation.rules.schema.has_value();

  const std::optional<size_t> budget = budget_for(conversation);
  if (budget && (shape.start == Start::kFresh || shape.start == Start::kInReasoning)) {
    task.reasoning_budget = {*budget,
                             std::string(shape.start == Start::kFresh ? dialect_.open_reasoning : ""),
                             {std::string(dialect_.close_reasoning)},
                             tokenizer_.encode(dialect_.close_reasoning, {.add_bos = false})};
    if (!shape.tools.empty()) task.reasoning_budget->ends.emplace_back(dialect_.open_call);
  }
  return shape;
}

}  // namespace numoe::coordinator
