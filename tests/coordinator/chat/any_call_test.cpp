// Any call, in any form that its dialect allows and cut anywhere, parses to that call, and may be written
// when it is demanded. The forms here follow the models' templates, and not the dialects' descriptions.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "coordinator/chat/answer_grammar.h"
#include "coordinator/chat/answer_parser.h"
#include "coordinator/grammar/automaton.h"

namespace numoe::coordinator {
namespace {

enum class Family {
  kGlm,
  kGlm45,
  kQwenCoder,
  kGemma,
  kGranite,
  kKimi,
  kDeepSeek,
  kDeepSeek31,
  kLlama,
  kQwen,
  kMiniMax,
  kDeepSeek32,
  kDeepSeek4,
  kKimi3,
  kGptOss
};

constexpr std::array<std::string_view, 15> kFamilySigns{"<arg_key>",
                                                        "</arg_key>\n<arg_value>{{",
                                                        "<function=",
                                                        "<|tool_call>",
                                                        "<|tool_call|>",
                                                        "<|tool_call_argument_begin|>",
                                                        "<｜tool▁sep｜>```json",
                                                        "<｜tool▁sep｜>",
                                                        R"(<|start_header_id|>ipython"parameters")",
                                                        "",
                                                        "<minimax:tool_call>",
                                                        "｜DSML｜function_calls",
                                                        "｜DSML｜",
                                                        "<|open|><|sep|>",
                                                        "<|channel|><|message|>"};

constexpr std::string_view kEditSchema = R"({"type": "object", "required": ["path"], "properties": {
    "path": {"type": "string"}, "text": {"type": "string"}, "line": {"type": "integer"}, "all": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "range": {"type": "object", "properties": {"to": {"type": "number"}, "from": {"type": ["integer", "null"]}}}}})";

class CallMaker {
 public:
  CallMaker(Family family, unsigned seed) : family_(family), random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  Json arguments() {
    Json tags = Json::array();
    while (below(2) == 0) tags.push_back(any_text());
    JsonMembers members{{"text", any_text()},
                        {"line", static_cast<int>(below(2000)) - 1000},
                        {"all", below(2) == 0},
                        {"tags", tags},
                        {"range", below(2) == 0 ? Json{{"from", nullptr}, {"to", 1.5}} : Json::object()}};
    std::ranges::shuffle(members, random_);
    members.resize(below(members.size() + 1));
    members.emplace_back("path", any_text());
    std::ranges::shuffle(members, random_);
    return object_of(std::move(members));
  }

  std::string answer(const std::vector<Json>& calls) {
    std::vector<std::string> texts;
    texts.reserve(calls.size());
    for (const Json& values : calls) texts.push_back(call(values));
    if (family_ == Family::kGranite)
      return fmt::format("{}[{}]", pick({"<|tool_call|>", "<tool_call>"}),
                         fmt::join(texts, pick({", ", ","})));
    if (family_ == Family::kLlama)
      return fmt::format("{}{}", pick({"", "<|python_tag|>"}), fmt::join(texts, "; "));
    std::string all = fmt::to_string(fmt::join(texts, pick({"", "\n"})));
    if (family_ == Family::kKimi) return "<|tool_calls_section_begin|>" + all + "<|tool_calls_section_end|>";
    if (family_ == Family::kDeepSeek || family_ == Family::kDeepSeek31)
      return "<｜tool▁calls▁begin｜>" + all + "<｜tool▁calls▁end｜>";
    if (family_ == Family::kMiniMax) return "<minimax:tool_call>\n" + all + "</minimax:tool_call>";
    if (family_ == Family::kDeepSeek32 || family_ == Family::kDeepSeek4)
      return fmt::format("\n\n<｜DSML｜{0}>\n{1}</｜DSML｜{0}>",
                         family_ == Family::kDeepSeek4 ? "tool_calls" : "function_calls", all);
    if (family_ == Family::kKimi3)
      return "<|open|>response<|sep|><|close|>response<|sep|><|open|>tools<|sep|>" + all +
             "<|close|>tools<|sep|><|close|>message<|sep|>";
    return all;
  }

 private:
  std::string pick(std::initializer_list<const char*> choices) {
    return choices.begin()[below(choices.size())];
  }

  std::string any_text() {
    std::string text;
    while (below(5) != 0)
      text += pick({"a",
                    " ",
                    "\n",
                    "\"",
                    "\\",
                    "é🌊",
                    "}",
                    "]",
                    ",",
                    "007",
                    "true",
                    "None",
                    "<",
                    ">",
                    "```",
                    "<b>x</b>",
                    "</parameter> y",
                    "</arg_value> y",
                    "</tool_call>.",
                    "<think>"});
    return text;
  }

  std::string as_json(const Json& value) { return value.dump(below(3) == 0 ? 2 : -1, ' ', below(2) == 0); }

  std::string as_gemma(const Json& value) {
    if (value.is_string()) return "<|\"|>" + value.get<std::string>() + "<|\"|>";
    if (!value.is_structured()) return value.dump();
    std::vector<std::string> items;
    for (const auto& [key, item] : value.items())
      items.push_back((value.is_object() ? key + ":" : "") + as_gemma(item));
    return fmt::format("{}{}{}", value.is_object() ? '{' : '[', fmt::join(items, ","),
                       value.is_object() ? '}' : ']');
  }

  std::string as_tags(const Json& values) {
    const std::string gap = family_ == Family::kGlm45 ? "\n" : "";
    std::string text;
    for (const auto& [key, value] : values.items()) {
      std::string raw = value.is_string() ? value.get<std::string>() : as_json(value);
      if (family_ == Family::kQwenCoder && value.is_boolean() && below(2) == 0)
        raw = value == true ? "True" : "False";
      text += family_ == Family::kQwenCoder
                  ? fmt::format("<parameter={}>\n{}\n</parameter>\n", key, raw)
                  : fmt::format("<arg_key>{0}</arg_key>{2}<arg_value>{1}</arg_value>{2}", key, raw, gap);
    }
    return text;
  }

  /// The form takes the key, whether the value is a string, the name of its type, and the value.
  std::string as_attributes(const Json& values, std::string_view form) {
    std::string text;
    for (const auto& [key, value] : values.items())
      text += fmt::format(fmt::runtime(form), key, value.is_string(), value.type_name(),
                          value.is_string() ? value.get<std::string>() : as_json(value));
    return text;
  }

  std::string as_object(const Json& values) {
    const std::string pair = fmt::format(R"("{}": {})", pick({"arguments", "parameters"}), as_json(values));
    return below(2) == 0 ? fmt::format(R"({{"name": "edit", {}}})", pair)
                         : fmt::format(R"({{{},"name":"edit"}})", pair);
  }

  std::string call(const Json& values) {
    switch (family_) {
      case Family::kGlm:
        return "<tool_call>edit" + as_tags(values) + "</tool_call>";
      case Family::kGlm45:
        return "<tool_call>edit\n" + as_tags(values) + "</tool_call>";
      case Family::kQwenCoder:
        return "<tool_call>\n<function=edit>\n" + as_tags(values) + "</function>\n</tool_call>";
      case Family::kGemma:
        return "<|tool_call>call:edit" + as_gemma(values) + "<tool_call|>";
      case Family::kKimi:
        return fmt::format(
            "<|tool_call_begin|>functions.edit:{}<|tool_call_argument_begin|>{}<|tool_call_end|>", below(20),
            as_json(values));
      case Family::kDeepSeek:
        return "<｜tool▁call▁begin｜>function<｜tool▁sep｜>edit\n```json\n" + as_json(values) +
               "\n```<｜tool▁call▁end｜>";
      case Family::kDeepSeek31:
        return "<｜tool▁call▁begin｜>edit<｜tool▁sep｜>" + as_json(values) + "<｜tool▁call▁end｜>";
      case Family::kQwen:
        return "<tool_call>\n" + as_object(values) + "\n</tool_call>";
      case Family::kMiniMax:
        return "<invoke name=\"edit\">\n" +
               as_attributes(values, "<parameter name=\"{0}\">{3}</parameter>\n") + "</invoke>\n";
      case Family::kDeepSeek32:
      case Family::kDeepSeek4:
        return "<｜DSML｜invoke name=\"edit\">\n" +
               as_attributes(values,
                             "<｜DSML｜parameter name=\"{0}\" string=\"{1}\">{3}</｜DSML｜parameter>\n") +
               "</｜DSML｜invoke>\n";
      case Family::kKimi3:
        return fmt::format(
            R"(<|open|>call tool="edit" index="{}"<|sep|>{}<|close|>call<|sep|>)", 1 + below(12),
            as_attributes(values,
                          R"(<|open|>argument key="{0}" type="{2}"<|sep|>{3}<|close|>argument<|sep|>)"));
      case Family::kGptOss:
        return "<|channel|>commentary to=functions.edit <|constrain|>json<|message|>" + as_json(values);
      default:
        return as_object(values);
    }
  }

  Family family_;
  std::mt19937 random_;
};

std::vector<Json> calls_in(std::string_view text, const AnswerShape& shape, CallMaker& maker) {
  const auto source = [&](WrittenText& written) {
    const std::string_view piece = text.substr(0, 1 + maker.below(12));
    written.add(piece);
    text.remove_prefix(piece.size());
    return !piece.empty();
  };
  std::vector<std::string> texts;
  parse_answer(source, shape, [&](DeltaKind kind, std::string_view delta) {
    if (kind == DeltaKind::kArguments) {
      texts.back() += delta;
    } else {
      EXPECT_EQ(delta, "edit");
      texts.emplace_back();
    }
  });
  std::vector<Json> calls;
  calls.reserve(texts.size());
  for (const std::string& arguments : texts) calls.push_back(try_parse_json(arguments).value_or(arguments));
  return calls;
}

TEST(AnyCall, ParsesToItselfAndMayBeWrittenWhenDemanded) {
  constexpr unsigned kSeeds = 200;
  for (size_t family = 0; family < kFamilySigns.size(); ++family) {
    const AnswerShape shape{
        &dialect_of(kFamilySigns[family]), AnswerShape::Start::kFresh, {{"edit", parse_json(kEditSchema)}}};
    AnswerRules rules;
    rules.calls = AnswerRules::Calls::kRequired;
    const auto grammar = answer_grammar(shape, rules);
    Automaton automaton(*grammar);
    for (unsigned seed = 0; seed < kSeeds; ++seed) {
      CallMaker maker(static_cast<Family>(family), seed);
      std::vector<Json> calls(static_cast<Family>(family) == Family::kGptOss ? 1 : 1 + maker.below(3));
      std::ranges::generate(calls, [&] { return maker.arguments(); });
      const std::string text = maker.answer(calls);
      ASSERT_EQ(calls_in(text, shape, maker), calls) << text;
      automaton.allow(Automaton::kFullAllowance);
      ASSERT_TRUE(automaton.accepts(automaton.walk(automaton.start(), text))) << text;
    }
  }
}

}  // namespace
}  // namespace numoe::coordinator
