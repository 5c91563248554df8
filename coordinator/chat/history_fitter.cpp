#include "coordinator/chat/history_fitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "coordinator/chat/answer_writer.h"
#include "coordinator/chat/marker_guard.h"

namespace numoe::coordinator {
namespace {

// Each text that must show in a prompt is a word of its own.
constexpr std::string_view kSampleTools =
    R"([{"type": "function", "function": {"name": "sample_tool", "description": "A tool",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}},
                       "required": ["key"]}}}])";
constexpr std::string_view kSampleSystems = R"([
    {"role": "system", "content": "first_rule"}, {"role": "user", "content": "question"},
    {"role": "assistant", "content": "answer"}, {"role": "system", "content": "later_rule"},
    {"role": "user", "content": "question"}])";
constexpr std::string_view kSampleCalls = R"([
    {"role": "user", "content": "question"},
    {"role": "assistant", "content": "", "tool_calls": [
        {"id": "call00000", "type": "function", "function": {"name": "sample_tool", "arguments": {"key": "early"}}}]},
    {"role": "tool", "tool_call_id": "call00000", "content": "early_result"},
    {"role": "assistant", "content": "answer"}, {"role": "user", "content": "question"},
    {"role": "assistant", "content": "text_beside", "tool_calls": [
        {"id": "call00001", "type": "function", "function": {"name": "sample_tool", "arguments": {"key": "first_value"}}},
        {"id": "call00002", "type": "function", "function": {"name": "sample_tool", "arguments": {"key": "last_value"}}}]},
    {"role": "tool", "tool_call_id": "call00001", "content": "first_result"},
    {"role": "tool", "tool_call_id": "call00002", "content": "last_result"}])";

bool shows_words(std::string_view prompt, std::initializer_list<std::string_view> words) {
  return std::ranges::all_of(
      words, [&](std::string_view word) { return prompt.find(word) != std::string_view::npos; });
}

std::string& content_of_message(Json& message) { return message["content"].get_ref<std::string&>(); }

/// Gives the user each message that `is_moved` picks, and joins it with its neighbours of the same role.
Json with_role_joined(Json messages, std::string_view role, FunctionRef<bool(const Json& earlier)> is_moved) {
  Json result = Json::array();
  bool follows_role = false;
  for (Json& message : messages) {
    const bool has_role = message["role"].get_ref<const std::string&>() == role;
    if (has_role && is_moved(result)) message["role"] = "user";
    if ((has_role || follows_role) && !result.empty() && result.back()["role"] == message["role"])
      content_of_message(result.back()) += "\n\n" + content_of_message(message);
    else
      result.push_back(std::move(message));
    follows_role = has_role;
  }
  return result;
}

Json with_one_system_message(Json messages) {
  return with_role_joined(std::move(messages), "system", [](const Json& earlier) {
    return !earlier.empty() && earlier.back()["role"] != "system";
  });
}

/// Gemma's template would close the model's turn between them, and open none.
Json with_answers_joined(Json messages) {
  Json result = Json::array();
  for (Json& message : messages) {
    if (message["role"] == "assistant" && !result.empty() && result.back()["role"] == "assistant" &&
        !result.back().contains("tool_calls")) {
      content_of_message(result.back()).append("\n\n").append(content_of_message(message));
      message["content"] = std::move(result.back()["content"]);
      result.erase(result.size() - 1);
    }
    result.push_back(std::move(message));
  }
  return result;
}

Json with_results_as_the_users(Json messages) {
  for (Json& message : messages) {
    if (message["role"] == "tool")
      message["content"] = fmt::format("<tool_response>\n{}\n</tool_response>", content_of_message(message));
  }
  return with_role_joined(std::move(messages), "tool", [](const Json& /*earlier*/) { return true; });
}

/// gpt-oss's template shows one call of a message, and names each result after the latest call. It takes
/// reasoning as "thinking", and no other text beside that and a call.
Json with_one_call_each(Json messages) {
  Json result = Json::array();
  std::deque<Json> waiting;
  const auto take_call = [&] {
    Json calls = Json::array({std::move(waiting.front())});
    waiting.pop_front();
    return calls;
  };
  const auto add_next_call = [&] {
    result.push_back({{"role", "assistant"}, {"content", ""}, {"tool_calls", take_call()}});
  };
  for (Json& message : messages) {
    const bool is_result = message["role"] == "tool";
    if (is_result && !waiting.empty() && result.back()["role"] == "tool") add_next_call();
    while (!is_result && !waiting.empty()) add_next_call();
    if (message.contains("tool_calls")) {
      const std::string reasoning = message.value("reasoning_content", "");
      const std::string text = std::exchange(content_of_message(message), "");
      message["thinking"] =
          fmt::format("{}{}{}", reasoning, reasoning.empty() || text.empty() ? "" : "\n\n", text);
      std::ranges::move(message["tool_calls"], std::back_inserter(waiting));
      message["tool_calls"] = take_call();
    }
    result.push_back(std::move(message));
  }
  while (!waiting.empty()) add_next_call();
  return result;
}

/// gpt-oss's template takes a tool's description, and some defaults, for strings.
void fit_to_harmony(Json& function) {
  if (function["description"].is_null()) function["description"] = "";
  const Json::json_pointer properties("/parameters/properties");
  if (!function.contains(properties)) return;
  for (Json& property : function[properties]) {
    const bool is_pasted = property.contains("enum") || property.contains("oneOf");
    if (is_pasted && property.contains("default") && !property["default"].is_string())
      property["default"] = to_text(property["default"]);
  }
}

}  // namespace

void HistoryFitter::learn(Render jinja) {
  const Json tools = parse_json(kSampleTools);
  takes_later_system_messages_ =
      shows_words(jinja(parse_json(kSampleSystems), {}), {"first_rule", "later_rule"});
  const std::string with_tools = jinja(Json::array({{{"role", "user"}, {"content", "question"}}}), tools);
  lists_tools_ = with_tools.empty() || shows_words(with_tools, {"sample_tool"});
  for (const bool shows_results : {true, false}) {
    for (const Calls calls : {Calls::kAsTheyAre, Calls::kWithTextMoved, Calls::kInContent}) {
      shows_results_ = shows_results;
      calls_ = calls;
      if (shows_all_of_calls(jinja)) return;
    }
  }
  shows_results_ = true;
  calls_ = Calls::kAsTheyAre;
}

bool HistoryFitter::shows_all_of_calls(Render jinja) const {
  const std::string prompt = render(parse_json(kSampleCalls), parse_json(kSampleTools), jinja);
  // Some number the calls anew, and then name a result after a call that is not there.
  const size_t id = prompt.find("call00002");
  if (dialect_.numbers_calls && id != std::string::npos && id == prompt.rfind("call00002")) return false;
  // Text that comes after the calls may also close the model's turn.
  return shows_words(prompt, {"first_value", "last_value", "first_result", "last_result"}) &&
         prompt.rfind("early_result") < prompt.rfind("text_beside") &&
         prompt.rfind("text_beside") < prompt.rfind("first_value");
}

std::string HistoryFitter::render(Json messages, Json tools, Render jinja) const {
  if (!lists_tools_ && !tools.empty()) add_tools(messages, tools);
  if (!takes_later_system_messages_) messages = with_one_system_message(std::move(messages));
  if (dialect_.has_headers()) {
    messages = with_one_call_each(std::move(messages));
    for (Json& tool : tools) fit_to_harmony(tool["function"]);
  }
  if (!shows_results_) messages = with_results_as_the_users(std::move(messages));
  if (calls_ == Calls::kWithTextMoved)
    return render_with_text_moved(std::move(messages), std::move(tools), jinja);
  for (Json& message : messages) {
    if (calls_ != Calls::kInContent || !message.contains("tool_calls")) continue;
    content_of_message(message) += write_calls(dialect_, content_of_message(message), message["tool_calls"]);
    message.erase("tool_calls");
  }
  return jinja(std::move(messages), std::move(tools));
}

void HistoryFitter::add_tools(Json& messages, const Json& tools) const {
  std::string text = "You can call these tools:\n";
  for (const Json& tool : tools) text += to_text(tool["function"]) + "\n";
  const Json example = parse_json(R"([{"function": {"name": "NAME", "arguments": {"KEY": "VALUE"}}}])");
  text += "\nTo call one, write:\n" + write_calls(dialect_, "", example);
  if (!messages.empty() && messages[0]["role"] == "system")
    content_of_message(messages[0]) += "\n\n" + text;
  else
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", text}});
}

// A mark in the name of a message's first call shows where the template has put it.
std::string HistoryFitter::render_with_text_moved(Json messages, Json tools, Render jinja) const {
  constexpr size_t kDigits = 8;
  const std::string mark = MarkerGuard::new_guard();
  messages = with_answers_joined(std::move(messages));
  std::vector<std::string> texts;
  for (Json& message : messages) {
    if (!message.contains("tool_calls") || content_of_message(message).empty()) continue;
    message["tool_calls"][0]["function"]["name"].get_ref<std::string&>() +=
        fmt::format("{}{:0{}}", mark, texts.size(), kDigits);
    texts.push_back(std::exchange(content_of_message(message), ""));
  }
  const std::string prompt = jinja(std::move(messages), std::move(tools));
  const std::string_view opener =
      first_tag(dialect_.section.open.empty() ? dialect_.call.open : dialect_.section.open);
  std::string result;
  std::string_view rest = prompt;
  for (size_t at = 0; (at = rest.find(mark)) != std::string_view::npos;) {
    const std::string_view before = rest.substr(0, at);
    const size_t index =
        std::strtoul(std::string(rest.substr(at + mark.size(), kDigits)).c_str(), nullptr, 10);
    // A result may repeat the name, and by then the text is gone.
    const size_t place =
        opener.empty() || index >= texts.size() ? std::string_view::npos : before.rfind(opener);
    result += before.substr(0, place);
    if (place != std::string_view::npos)
      result.append(std::exchange(texts[index], "")).append(before.substr(place));
    rest.remove_prefix(std::min(rest.size(), at + mark.size() + kDigits));
  }
  return result.append(rest);
}

void pair_results_with_calls(const Dialect& dialect, Json& messages) {
  auto& list = messages.get_ref<Json::array_t&>();
  size_t number = 0;
  for (auto message = list.begin(); message != list.end(); ++message) {
    if (!message->contains("tool_calls")) continue;
    Json& calls = (*message)["tool_calls"];
    std::map<Json, size_t> places;
    for (size_t place = 0; place < calls.size(); ++place) places.emplace(member(calls[place], "id"), place);
    const auto place_of = [&](const Json& result) {
      const auto found = places.find(member(result, "tool_call_id"));
      return found == places.end() ? SIZE_MAX : found->second;
    };
    const auto end =
        std::find_if(message + 1, list.end(), [](const Json& next) { return next["role"] != "tool"; });
    std::stable_sort(message + 1, end,
                     [&](const Json& a, const Json& b) { return place_of(a) < place_of(b); });
    if (!dialect.numbers_calls) continue;
    for (Json& call : calls)
      call["id"] =
          fmt::format("{}{}:{}", dialect.before_name, call["function"]["name"].get<std::string>(), number++);
    for (auto result = message + 1; result != end; ++result) {
      // Where ids are missing or repeat, the order tells.
      const size_t place = places.size() == calls.size() && place_of(*result) != SIZE_MAX
                               ? place_of(*result)
                               : static_cast<size_t>(result - message - 1);
      if (place < calls.size()) (*result)["tool_call_id"] = calls[place]["id"];
    }
  }
}

}  // namespace numoe::coordinator
