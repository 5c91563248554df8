#include "coordinator/chat/answer_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"

namespace numoe::coordinator {
namespace {

std::string_view label_of(const Json& value, const Notation& notation) {
  const std::array is{value.is_string(), value.is_number(), value.is_boolean(),
                      value.is_null(),   value.is_array(),  true};
  return notation.labels[static_cast<size_t>(std::ranges::find(is, true) - is.begin())];
}

std::string in_notation(const Json& value, const Notation& notation) {
  const auto escaped = [&](const std::string& text) { return notation.escapes ? json_escaped(text) : text; };
  if (value.is_string()) return fmt::format("{0}{1}{0}", notation.quote, escaped(value.get<std::string>()));
  if (!value.is_structured()) return to_text(value);
  if (notation.structured != nullptr) return in_notation(value, *notation.structured);
  const std::string gap = notation.has_spaces ? " " : "";
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items()) {
    std::string text = in_notation(item, notation.inner != nullptr ? *notation.inner : notation);
    if (value.is_object())
      text = fmt::format("{}{}{}{}{}{}", notation.before_key, escaped(key),
                         replace_all(notation.after_key, kLabel, label_of(item, notation)), gap, text,
                         notation.after_value);
    items.push_back(std::move(text));
  }
  return fmt::format("{}{}{}", value.is_array() ? "[" : notation.open,
                     fmt::join(items, std::string(notation.separator) + gap),
                     value.is_array() ? "]" : notation.close);
}

std::string head_of_call(const Dialect& dialect, const Json& call, size_t number) {
  const auto& name = call["function"]["name"].get_ref<const std::string&>();
  if (dialect.calls == Dialect::Calls::kObject)
    return fmt::format(R"({}{{"name": {}, "{}": )", dialect.call.open, to_text(name), dialect.arguments_key);
  const std::string numbered = std::string(dialect.before_name) + name;
  return fmt::format("{}{}{}", dialect.call.open,
                     dialect.numbers_calls ? call.value("id", numbered + ":0") : numbered,
                     replace_all(dialect.after_name, kLabel, std::to_string(number)));
}

std::string unfinished_arguments(const Notation& notation, const Json& unfinished) {
  if (notation.escapes) return unfinished["text"];
  std::string text = in_notation(unfinished["arguments"], notation);
  size_t closers = notation.close.size();
  if (unfinished["in_text"] == true) closers += notation.after_value.size() + notation.quote.size();
  return text.erase(text.size() - closers);
}

std::string in_frames(const Dialect& dialect, AnswerShape::Start start, const std::string& content,
                      const std::string& calls) {
  if (content.empty() && (calls.empty() || dialect.has_headers())) return calls;
  std::string text =
      std::string(start == AnswerShape::Start::kAfterReasoning ? "" : dialect.content.open) + content;
  if (calls.empty()) return text;
  return text.append(dialect.has_headers() ? dialect.reasoning.close : dialect.content.close)
             .append(dialect.next_message) +
         calls;
}

}  // namespace

std::string write_calls(const Dialect& dialect, std::string_view content, const Json& calls) {
  if (calls.empty()) return "";
  const bool needs_line = !content.empty() && (dialect.separator == "\n" || dialect.has_bare_calls());
  std::string text = fmt::format("{}{}", needs_line ? "\n" : "", dialect.section.open);
  for (size_t number = 0; const Json& call : calls) {
    if (&call != &calls.front()) text += dialect.separator;
    text += head_of_call(dialect, call, ++number);
    if (call.contains(kUnfinishedKey))
      return text + unfinished_arguments(dialect.arguments, call[kUnfinishedKey]);
    text += in_notation(call["function"]["arguments"], dialect.arguments);
    text.append(dialect.calls == Dialect::Calls::kObject ? "}" : "").append(dialect.call.close);
  }
  return text.append(dialect.section.close);
}

Json take_begun_answer(Json& messages) {
  Json begun;
  const bool ends_in_answer = messages.size() > 1 && messages.back()["role"] == "assistant";
  if (ends_in_answer && (!messages.back().contains("tool_calls") ||
                         messages.back()["tool_calls"].back().contains(kUnfinishedKey))) {
    begun = std::move(messages.back());
    messages.erase(messages.size() - 1);
    for (size_t call = 0; call + 1 < member(begun, "tool_calls").size(); ++call)
      begun["tool_calls"][call].erase(kUnfinishedKey);
  }
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) call.erase(kUnfinishedKey);
  }
  return begun;
}

std::string write_begun_answer(const Dialect& dialect, AnswerShape::Start start, const Json& message) {
  using Start = AnswerShape::Start;
  const std::string reasoning = message.value("reasoning_content", "");
  const auto& content = message["content"].get_ref<const std::string&>();
  const std::string calls = write_calls(dialect, content, member(message, "tool_calls"));
  std::string rest = dialect.frames_content() ? in_frames(dialect, start, content, calls) : content + calls;
  // Some clients leave the reasoning in the content, with its markers.
  if (const std::string_view open = trimmed(dialect.reasoning.open);
      reasoning.empty() && rest.starts_with(open))
    return start == Start::kInReasoning ? rest.substr(open.size()) : rest;
  if (start == Start::kAfterReasoning || (start == Start::kFresh && reasoning.empty())) return rest;
  if (!rest.empty()) rest.insert(0, std::string(dialect.reasoning.close).append(dialect.next_message));
  return fmt::format("{}{}{}", start == Start::kFresh ? dialect.reasoning.open : "", reasoning, rest);
}

}  // namespace numoe::coordinator
