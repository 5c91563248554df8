#include "coordinator/chat/chat_format.h"

#include <spdlog/spdlog.h>

#include "base/text.h"
#include "coordinator/chat/answer_parser.h"
#include "coordinator/chat/answer_writer.h"
#include "coordinator/own_fault.h"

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

std::string empty_if_refused(FunctionRef<std::string()> render) {
  try {
    return render();
  } catch (const OwnFault&) {
    throw;
  } catch (const Error&) {
    return "";
  }
}

MarkerTokens marker_tokens_of(const Tokenizer& tokenizer, const TokenTexts& texts, const Dialect& dialect) {
  MarkerTokens markers;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string_view spelling = texts[token];
    if (tokenizer.is_special(token) && spelling.starts_with('<') && spelling.ends_with('>') &&
        dialect.uses(spelling) && std::ranges::count(markers.spellings, spelling) == 0)
      markers.spellings.push_back(spelling);
  }
  for (Token token = 0; token < tokenizer.size(); ++token) {
    // A token with the flag's own byte gets another that is no UTF-8 either.
    std::string text = replace_all(texts[token], MarkerTokens::kFlag, "\xFE");
    if (tokenizer.is_special(token)) text = markers.flagged(text);
    if (text != texts[token]) markers.texts[token] = std::move(text);
  }
  return markers;
}

AnswerShape::Start start_after(const Dialect& dialect, std::string_view prompt) {
  if (trimmed(prompt).ends_with(trimmed(dialect.reasoning.open))) return AnswerShape::Start::kInReasoning;
  return trimmed(prompt).ends_with(dialect.frames_content() ? dialect.content.open
                                                            : trimmed(dialect.reasoning.close))
             ? AnswerShape::Start::kAfterReasoning
             : AnswerShape::Start::kFresh;
}

/// Empty if the reasoning is over before the answer goes on.
std::optional<ReasoningBudget> budget_of(const AnswerShape& shape, size_t tokens, bool has_grammar,
                                         const Tokenizer& tokenizer) {
  const std::string open(trimmed(shape.dialect->reasoning.open));
  const std::string close(trimmed(shape.dialect->reasoning.close));
  const bool is_inside = shape.start == AnswerShape::Start::kInReasoning || shape.begun.starts_with(open);
  const bool may_begin = shape.start == AnswerShape::Start::kFresh && shape.begun.empty();
  if (!(is_inside || may_begin) || shape.begun.find(close) != std::string::npos) return std::nullopt;
  ReasoningBudget budget{tokens, is_inside ? "" : open, close, tokenizer.encode(close, {.add_bos = false})};
  // A grammar allows no second reasoning.
  if (const Dialect& dialect = *shape.dialect; dialect.has_headers() && !has_grammar) {
    budget.reopen = open;
    budget.last_closing = tokenizer.encode(
        fmt::format("{}{}{}", close, dialect.next_message, dialect.content.open), {.add_bos = false});
  }
  if (!shape.tools.empty())
    budget.is_calling = [shape](std::string_view text) { return may_end_in_calls(text, shape); };
  return budget;
}

/// Kimi K3's template tells the model what its answer must be. It takes the fields in OpenAI's form.
void offer_rules(std::string_view source, Conversation& conversation) {
  const AnswerRules& rules = conversation.rules;
  if (rules.calls != AnswerRules::Calls::kAuto)
    conversation.variables.emplace("tool_choice",
                                   rules.calls == AnswerRules::Calls::kNone ? "none" : "required");
  if (!rules.schema || source.find("response_format") == std::string_view::npos) return;
  const bool is_any_object = *rules.schema == Json{{"type", "object"}};
  conversation.variables.emplace(
      "response_format", is_any_object
                             ? Json{{"type", "json_object"}}
                             : Json{{"type", "json_schema"}, {"json_schema", {{"schema", *rules.schema}}}});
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

std::string ChatPrompt::text() const { return replace_all(guarded_text, guard, ""); }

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
      reasoning_budget_(settings.reasoning_budget),
      fitter_(dialect_),
      markers_(marker_tokens_of(tokenizer, texts_, dialect_)) {
  std::ignore = texts_.trie();  // So that no request waits for it.
  for (const std::string role : {"bos", "eos"}) {
    if (const auto token = tokenizer.token_in_key(metadata, role))
      variables_[role + "_token"] = tokenizer.decode(*token);
  }
  // Some templates take a missing value for no, although their models are meant to reason.
  if (source().find("enable_thinking") != std::string::npos) variables_["enable_thinking"] = true;
  variables_.update(parse_json(settings.variables));
  if (source().find("_effort") != std::string::npos)
    efforts_ = Efforts([&](std::string_view effort) { return knows_effort(effort); });
  fitter_.learn([&](Json messages, Json tools) {
    return empty_if_refused(
        [&] { return apply_template(variables_, std::move(messages), std::move(tools)); });
  });
  marker_guard_ = MarkerGuard(
      tokenizer, dialect_, source(),
      {render_sample({"user", "assistant", "user"}) + render_sample({"system", "user", "assistant", "tool"}),
       render_sample({"user", "call"}), render_sample({"user", "call", "tool"})});
}

std::string ChatFormat::render_sample(std::initializer_list<const char*> roles) {
  Conversation conversation;
  for (const char* role : roles) {
    conversation.messages.push_back(
        {{"role", role}, {"content", fmt::format("message {}", conversation.messages.size())}});
    Json& message = conversation.messages.back();
    if (message["role"] == "tool") message["tool_call_id"] = "call00000";
    if (message["role"] == "call") {
      message.update(parse_json(R"({"role": "assistant", "tool_calls": [
          {"id": "call00000", "type": "function", "function": {"name": "f", "arguments": {"a": "b"}}}]})"));
    }
  }
  return empty_if_refused([&] { return render(std::move(conversation)).text(); });
}

bool ChatFormat::knows_effort(std::string_view effort) {
  // gpt-oss's template prints any word.
  if (dialect_.has_headers()) return effort == "low" || effort == "medium" || effort == "high";
  Json variables = variables_;
  variables["reasoning_effort"] = variables["thinking_effort"] = effort;
  const Json question = Json::array({{{"role", "user"}, {"content", "question"}}});
  return !empty_if_refused([&] { return apply_template(variables, question, {}); }).empty();
}

std::optional<size_t> ChatFormat::budget_for(const Conversation& conversation) const {
  const size_t budget =
      std::min(static_cast<size_t>(conversation.reasoning_budget), static_cast<size_t>(reasoning_budget_));
  return budget == SIZE_MAX ? std::nullopt : std::optional(budget);
}

Json ChatFormat::variables_for(Conversation& conversation) const {
  Json variables = variables_;
  if (conversation.reasons) variables["enable_thinking"] = *conversation.reasons;
  if (budget_for(conversation) == 0) variables["enable_thinking"] = false;
  for (auto& [name, value] : conversation.variables.get_ref<Json::object_t&>())
    variables[name] = std::move(value);
  // Some templates have other names for these.
  if (variables.contains("enable_thinking") && source().find("enable_thinking") == std::string::npos)
    variables.emplace("thinking", Json(variables["enable_thinking"]));
  if (const Json asked = member(variables, "reasoning_effort"); asked.is_string()) {
    const std::string_view effort = efforts_.nearest(asked.get_ref<const std::string&>());
    variables["reasoning_effort"] = effort;
    variables.emplace("thinking_effort", effort);
  }
  return variables;
}

std::string ChatFormat::apply_template(Json variables, Json messages, Json tools) {
  variables["add_generation_prompt"] = true;
  variables.emplace("documents", nullptr);
  // Both keys first, since an object that grows copies its values.
  variables["tools"] = variables["messages"] = nullptr;
  if (!tools.empty()) variables["tools"] = std::move(tools);
  variables["messages"] = std::move(messages);
  return jinja_.render(std::move(variables));
}

ChatPrompt ChatFormat::render(Conversation conversation) {
  using Start = AnswerShape::Start;
  ChatPrompt prompt{"", MarkerGuard::new_guard(), {&dialect_, Start::kFresh, tools_of(conversation.tools)}};
  offer_rules(source(), conversation);
  Json& messages = conversation.messages;
  for (Json& message : messages) {
    if (message["role"] == "assistant")
      marker_guard_.protect_answer(message, prompt.guard);
    else
      marker_guard_.protect(message, prompt.guard);
  }
  marker_guard_.protect_tools(conversation.tools, prompt.guard);
  marker_guard_.protect(conversation.variables, prompt.guard);
  pair_results_with_calls(dialect_, messages);
  Json begun = take_begun_answer(messages);
  try {
    prompt.guarded_text =
        fitter_.render(std::move(messages), std::move(conversation.tools), [&](Json fitted, Json tools) {
          return apply_template(variables_for(conversation), std::move(fitted), std::move(tools));
        });
  } catch (const OwnFault&) {
    throw;
  } catch (const Error& error) {
    throw Error("{}", replace_all(error.what(), prompt.guard, ""));
  }
  prompt.shape.start = start_after(dialect_, prompt.guarded_text);
  if (begun.is_null()) return prompt;
  prompt.guarded_text += write_begun_answer(dialect_, prompt.shape.start, begun);
  // The client already has the calls that are whole.
  if (begun.contains("tool_calls"))
    begun["tool_calls"].erase(begun["tool_calls"].begin(), begun["tool_calls"].end() - 1);
  prompt.shape.begun = replace_all(write_begun_answer(dialect_, prompt.shape.start, begun), prompt.guard, "");
  return prompt;
}

AnswerShape ChatFormat::prepare(Conversation conversation, size_t context, Task& task) {
  using Start = AnswerShape::Start;
  AnswerRules rules = conversation.rules;
  rules.grammar = task.grammar;
  const std::optional<size_t> budget = budget_for(conversation);
  ChatPrompt prompt = render(std::move(conversation));
  task.prompt = prompt.tokens(tokenizer_, context);
  if (task.prompt.size() > context) throw PromptTooLong(task.prompt.size(), context);
  AnswerShape shape = std::move(prompt.shape);
  // A model that was never taught to reason would take the opening marker as a way out of a format.
  const bool reasons = source().find(trimmed(dialect_.reasoning.close)) != std::string::npos;
  AnswerShape enforced = shape;
  if (!reasons && shape.start == Start::kFresh) enforced.start = Start::kAfterReasoning;
  task.grammar = answer_grammar(enforced, rules, markers_);
  shape.marker_tokens = markers_.spellings;
  if (rules.calls == AnswerRules::Calls::kNone) shape.tools.clear();
  task.begun_text = shape.begun;
  for (Tool& tool : shape.tools) tool.is_strict |= rules.calls == AnswerRules::Calls::kRequired;
  shape.schema = std::move(rules.schema);
  shape.allows_several_calls = rules.allows_several_calls;
  shape.stop_texts = std::exchange(task.stop_texts, {});
  if (shape.schema) shape.stop_texts.clear();  // A stop text could only cut the value short.
  if (budget) task.reasoning_budget = budget_of(shape, *budget, task.grammar != nullptr, tokenizer_);
  return shape;
}

}  // namespace numoe::coordinator
