#include "coordinator/chat/answer_parser.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "base/text.h"
#include "coordinator/chat/values.h"

namespace numoe::coordinator {
namespace {

using Start = AnswerShape::Start;

constexpr std::string_view kTideSchema = R"({"properties": {
    "port": {"type": "string"}, "days": {"type": "integer"}, "high": {"type": "boolean"},
    "zip": {"anyOf": [{"type": "string", "pattern": "^\\d{3}$"}, {"type": "integer", "maximum": 9}]}, "risk": {"enum": ["None", null]},
    "note": {"type": ["string", "null"]}, "hours": {"$ref": "#/$defs/list"}}, 
    "allOf": [{"properties": {"code": {"type": "string"}}}], "$defs": {"list": {"type": "array"}}})";

/// As "[r]reasoning[c]content[call name]arguments[stop text]". A piece that is a marker token is special.
std::string split_answer(const std::vector<std::string_view>& pieces, const AnswerShape& shape,
                         bool is_cut = false) {
  size_t next = 0;
  const auto source = [&](WrittenText& text) {
    text.is_cut = is_cut;
    if (next == pieces.size()) return false;
    text.add(pieces[next], std::ranges::count(shape.marker_tokens, pieces[next]) != 0);
    ++next;
    return true;
  };
  std::string result;
  std::optional<DeltaKind> last;
  const std::optional<EarlyEnd> end = parse_answer(source, shape, [&](DeltaKind kind, std::string_view text) {
    if (kind != last && kind == DeltaKind::kReasoning) result += "[r]";
    if (kind != last && kind == DeltaKind::kContent) result += "[c]";
    result += kind == DeltaKind::kCall ? "[call " + std::string(text) + "]" : json_escaped(text);
    last = kind;
  });
  if (end) result += "[stop " + json_escaped(end->stop_text) + "]";
  return Json::parse('"' + result + '"');
}

class AnswerParser : public ::testing::Test {
 protected:
  void speak(std::string_view sign, Start start) {
    shape_ = {&dialect_of(sign), start, {{"tide", Json::parse(kTideSchema)}}};
  }

  void expect(std::string_view text, std::string_view expected) {
    SCOPED_TRACE(text);
    std::vector<std::string_view> bytes;
    for (size_t cut = 0; cut <= text.size(); ++cut) {
      ASSERT_EQ(split_answer({text.substr(0, cut), text.substr(cut)}, shape_), expected) << "cut at " << cut;
      // An answer that ends here, too, must not depend on how it came.
      if (cut == text.size() || (text[cut] & 0xC0) != 0x80) {
        ASSERT_EQ(split_answer(bytes, shape_), split_answer({text.substr(0, cut)}, shape_))
            << "ended at " << cut;
      }
      bytes.push_back(text.substr(cut, 1));
    }
  }

  AnswerShape shape_{};
};

TEST_F(AnswerParser, Glm) {
  speak("<arg_key>", Start::kInReasoning);
  expect("Look é.</think>  It is <b>4</b> m.\n", "[r]Look é.[c]  It is <b>4</b> m.\n");
  expect("Still </thin", "[r]Still </thin");
  expect(
      "a</think>Wait.\n<tool_call>tide<arg_key>days</arg_key><arg_value>2</arg_value><arg_key>port</arg_key>"
      "<arg_value> 00123\n\"é\\</arg_value></tool_call><tool_call>now</tool_call>\n",
      R"([r]a[c]Wait.[call tide]{"days":2,"port":" 00123\n\"é\\"}[call now]{})");
  expect("</think>Write <tool_call> and then a name.", "[c]Write <tool_call> and then a name.");
  expect("</think><tool_call>tide<arg_key>port</arg_key><arg_value>Br", R"([call tide]{"port":"Br)");
  expect("</think><tool_call>tide<arg_key>days</arg_key><arg_value>2</arg_value>oops",
         R"([call tide]{"days":[c]2</arg_value>oops)");
}

TEST_F(AnswerParser, TheSchemaDecidesATaggedValuesType) {
  speak("<arg_key>", Start::kAfterReasoning);
  const std::vector<std::array<std::string, 3>> cases{
      {"port", "true", R"("true")"},
      {"port", R"("q")", R"("\"q\"")"},
      {"port", "", R"("")"},
      {"port", " 12", R"(" 12")"},
      {"days", " 12 ", "12"},
      {"days", "soon", R"("soon")"},
      {"high", "True", "true"},
      {"note", "null", "null"},
      {"note", "nullify", R"("nullify")"},
      {"note", "7", R"("7")"},
      {"hours", "[1, {}]", "[1, {}]"},
      {"zip", "225", R"("225")"},
      {"zip", "7", "7"},
      {"risk", "None", R"("None")"},
      {"note", "None", "null"},
      {"code", "5", R"("5")"},
      {"other", "00123", R"("00123")"},
      {"other", "123456789012345678901234567890", "123456789012345678901234567890"}};
  for (const auto& [key, raw, json] : cases) {
    expect(fmt::format("<tool_call>tide<arg_key>{}</arg_key><arg_value>{}</arg_value></tool_call>", key, raw),
           fmt::format(R"([call tide]{{"{}":{}}})", key, json));
  }
}

TEST_F(AnswerParser, Glm45) {
  speak("</arg_key>\n<arg_value>{{", Start::kFresh);
  expect(
      "\n<think>Look.</think>\nWait.\n<tool_call>tide\n<arg_key>port</arg_key>\n<arg_value>\nBrest</"
      "arg_value>\n</tool_call>",
      R"([r]Look.[c]Wait.[call tide]{"port":"\nBrest"})");
}

TEST_F(AnswerParser, Qwen3Coder) {
  speak("<function=", Start::kFresh);
  expect(
      "Wait.\n\n<tool_call>\n<function=tide>\n<parameter=port>\n\n  "
      "Brest\n\n</parameter>\n<parameter=high>\nFalse\n"
      "</parameter>\n<parameter=note>\n</parameter>\n</function>\n</"
      "tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>",
      R"([c]Wait.[call tide]{"port":"\n  Brest\n","high":false,"note":""}[call now]{})");
  expect("<tool_call>\nnothing", "[c]<tool_call>\nnothing");
}

TEST_F(AnswerParser, Qwen3) {
  speak("", Start::kFresh);
  expect(
      "<think>\nLook.\n</think>\n\n<tool_call>\n"
      R"({"name": "tide", "arguments": {"port": "</tool_call> \"\u00e9\ud83c\udf0a\d", "hours": [1.5e3, null,]}})"
      "\n</tool_call>",
      R"([r]Look.[call tide]{"port":"</tool_call> \"\u00e9\ud83c\udf0a\\d","hours":[1.5e3,null]})");
  expect(R"(<tool_call>{"arguments": {"days": 2}, "name": "tide"}</tool_call><tool_call>{"name": "now"})",
         R"([call tide]{"days":2}[call now]{})");
  expect(R"(<tool_call>{"name": 5}</tool_call>)", R"([c]<tool_call>{"name": 5}</tool_call>)");
  expect("No <think> here.", "[c]No <think> here.");
  shape_.schema = Json::object();
  expect(R"( "<tool_call>{\"name\": \"now\"}")", R"([c]"<tool_call>{\"name\": \"now\"}")");
  expect(R"( <tool_call>{"name": "now"})", "[call now]{}");
  shape_.tools.clear();
  expect(R"(<tool_call>{"name": "now"})", R"([c]<tool_call>{"name": "now"})");
}

TEST_F(AnswerParser, Gemma) {
  speak("<|tool_call>", Start::kFresh);
  expect(
      "<|channel>thought\nLook.\n<channel|>"
      R"(<|tool_call>call:tide{days:-2,hours:[{at:<|"|>a"\n},<|"|>},true],port:<|"|><|"|>}<tool_call|><|tool_call>call:now{}<tool_call|>)",
      R"([r]Look.[call tide]{"days":-2,"hours":[{"at":"a\"\\n},"},true],"port":""}[call now]{})");
}

TEST_F(AnswerParser, Granite) {
  speak("<|tool_call|>", Start::kFresh);
  expect(R"(<|tool_call|>[{"name": "tide", "arguments": {"days": 2}}, {"name": "now", "arguments": {}}])",
         R"([call tide]{"days":2}[call now]{})");
  expect(R"(<tool_call>[{"arguments": {"days": 2}, "name": "tide"}])", R"([call tide]{"days":2})");
}

TEST_F(AnswerParser, KimiDeepSeekAndLlama) {
  const std::string_view calls = R"([c]Wait.[call tide]{"days":2}[call now]{})";
  speak("<|tool_call_argument_begin|>", Start::kFresh);
  expect(
      R"(Wait.<|tool_call_section_begin|><|tool_call_begin|>functions.tide:0<|tool_call_argument_begin|>{"days": 2}<|tool_call_end|>)"
      "<|tool_call_begin|>functions.now:11<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_"
      "section_end|>",
      calls);
  speak("<｜tool▁sep｜>", Start::kAfterReasoning);
  expect(R"(Wait.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tide<｜tool▁sep｜>{"days": 2}<｜tool▁call▁end｜>)"
         "<｜tool▁call▁begin｜>now<｜tool▁sep｜><｜tool▁call▁end｜><｜tool▁calls▁end｜>",
         calls);
  speak("<｜tool▁sep｜> ```json", Start::kFresh);
  const std::string head = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n";
  expect("<｜tool▁calls▁begin｜>" + head + "```json\n{\"days\": 2}\n```<｜tool▁call▁end｜>\n" + head +
             "{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
         R"([call tide]{"days":2}[call tide]{})");
  speak(R"(<|start_header_id|>ipython "parameters")", Start::kFresh);
  expect(R"({"type": "function", "name": "tide", "parameters": {"days": 2}})", R"([call tide]{"days":2})");
  expect(R"(<|python_tag|>{"name": "tide", "parameters": {"days": 2}}; {"name": "now", "parameters": {}})",
         R"([call tide]{"days":2}[call now]{})");
  expect(R"({"name": "tide", "parameters": {}})", "[call tide]{}");
  expect("Wait.\n{\"name\": \"tide\", \"parameters\": {}}", "[c]Wait.[call tide]{}");
  expect(R"({"name": "Ada", "parameters": {}})", R"([c]{"name": "Ada", "parameters": {}})");
  expect(R"({"name": "tide"})", R"([c]{"name": "tide"})");
}

TEST_F(AnswerParser, GptOss) {
  speak("<|channel|><|message|>", Start::kFresh);
  const std::string thought = "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant";
  expect(thought + "<|channel|>final<|message|>tide {high} to=x", "[r]Look.[c]tide {high} to=x");
  expect(thought + R"(<|channel|>final <|constrain|>json<|message|>{"a":1})", R"([r]Look.[c]{"a":1})");
  for (const char* header : {"<|channel|>commentary to=functions.tide <|constrain|>json",
                             " to=functions.tide<|channel|>commentary json",
                             "<|channel|>analysis to=functions.tide code", "<|channel|>commentary to=tide"})
    expect(thought + header + R"(<|message|>{"days":2})", R"([r]Look.[call tide]{"days":2})");
  expect(thought +
             "<|channel|>commentary<|message|>Asking.<|end|><|start|>assistant<|channel|>commentary "
             "to=functions.now<|message|>{}",
         "[r]Look.[c]Asking.[call now]{}");
  expect(thought + "<|channel|>analysis<|message|>Again.<|channel|>final<|message|>4 m",
         "[r]Look.\n\nAgain.[c]4 m");
  // A tool that it was trained with, but was not given.
  expect("<|channel|>analysis to=python code<|message|>print(1)", "[r]print(1)");
  expect("<|channel|>commentary to=functions.now<|message|>", "[call now]{}");
  expect("No header.", "[c]No header.");
  shape_.tools.clear();
  expect("<|channel|>commentary to=functions.tide<|message|>{}", "[c]{}");
}

TEST_F(AnswerParser, MiniMax) {
  speak("<minimax:tool_call>", Start::kInReasoning);
  expect(
      "Look.\n</think>\n\n<minimax:tool_call>\n<invoke name=\"tide\">\n<parameter "
      "name=\"port\">Brest</parameter>\n</invoke>\n"
      "<invoke name=\"now\">\n</invoke>\n</minimax:tool_call>",
      R"([r]Look.[call tide]{"port":"Brest"}[call now]{})");
}

TEST_F(AnswerParser, DsmlSaysWhichValuesAreStrings) {
  speak("｜DSML｜", Start::kAfterReasoning);
  const auto call = [](const char* key, const char* is_string, const char* value) {
    return fmt::format(
        "So.\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"tide\">\n<｜DSML｜parameter name=\"{}\" "
        "string=\"{}\">{}</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
        key, is_string, value);
  };
  expect(call("note", "true", "null"), R"([c]So.[call tide]{"note":"null"})");
  expect(call("note", "false", "null"), R"([c]So.[call tide]{"note":null})");
  expect(call("other", "true", "[1]"), R"([c]So.[call tide]{"other":"[1]"})");
  // The schema wins.
  expect(call("days", "true", "2"), R"([c]So.[call tide]{"days":2})");
}

TEST_F(AnswerParser, KimiK3) {
  speak("<|open|><|sep|>", Start::kInReasoning);
  const std::string start = "Look.<|close|>think<|sep|><|open|>response<|sep|>";
  const std::string end = "<|close|>message<|sep|>";
  expect(start + "It is 4 m.<|close|>response<|sep|>" + end, "[r]Look.[c]It is 4 m.");
  expect(
      start +
          R"(<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="tide" index="1"<|sep|>)"
          R"(<|open|>argument key="note" type="string"<|sep|>null<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>)" +
          end,
      R"([r]Look.[call tide]{"note":"null"})");
  expect(
      start + R"(<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="tide" index="1"<|sep|>)" +
          R"(<|open|>json type="object"<|sep|>{"days":2}<|close|>json<|sep|><|close|>call<|sep|><|close|>tools<|sep|>)" +
          end,
      R"([r]Look.[call tide]{"days":2})");
  shape_.start = Start::kAfterReasoning;
  shape_.schema = Json::object();
  expect(R"({"a": 1}<|close|>response<|sep|>)" + end, R"([c]{"a": 1})");
}

TEST_F(AnswerParser, ACallInReasoningCountsOnlyIfTheModelEndsThere) {
  speak("<arg_key>", Start::kInReasoning);
  const std::string call = "<tool_call>now</tool_call>";
  expect("Not " + call + " yet.</think>No.", "[r]Not " + call + " yet.[c]No.");
  expect("So " + call + "</think>" + call, "[r]So " + call + "[call now]{}");
  expect("So " + call + "\n" + call + "\n", "[r]So[call now]{}[call now]{}");
  expect("Not <tool_call>tide</tool_call> but " + call, "[r]Not <tool_call>tide</tool_call> but[call now]{}");
  expect(call + " Wait.", "[r]" + call + " Wait.");
  const std::string begun = "<tool_call>tide<arg_key>port</arg_key><arg_value>";
  expect(begun + "hm</think>" + begun + "Brest</arg_value></tool_call>",
         "[r]" + begun + R"(hm[call tide]{"port":"Brest"})");
  EXPECT_EQ(split_answer({"So ", call, " "}, shape_, true), "[r]So " + call + " ");
}

TEST_F(AnswerParser, GemmasThoughtsNeverReachTheContent) {
  speak("<|tool_call>", Start::kAfterReasoning);
  expect("<|channel>thought\n<channel|>Four.", "[c]Four.");
  expect("One.<|channel>thought\nb<channel|>Two.<channel|>", "[c]One.[r]b[c]Two.");
  expect("<|channel>Hm<channel|>Four.", "[r]Hm[c]Four.");
}

TEST_F(AnswerParser, StopTextsCountOnlyInTheContent) {
  speak("<arg_key>", Start::kInReasoning);
  shape_.stop_texts = {"\n\n", "abcd", "bc"};
  expect("One.\n\nTwo.</think>\n\nFour.\n\nMore", "[r]One.\n\nTwo.[c]Four.[stop \n\n]");
  expect("</think>xabcd", "[c]xa[stop bc]");
  expect("</think>ab\n\n<tool_call>tide<arg_key>port</arg_key><arg_value>bc</arg_value></tool_call>",
         R"([c]ab[call tide]{"port":"bc"})");
  shape_.allows_several_calls = false;
  expect("</think><tool_call>now</tool_call><tool_call>now</tool_call>", "[call now]{}[stop ]");
}

TEST_F(AnswerParser, ACallThatLacksAnyOneTagIsStillThatCall) {
  const std::vector<std::pair<std::string_view, std::vector<std::string_view>>> calls{
      {"<arg_key>",
       {"<tool_call>", "tide", "<arg_key>", "port", "</arg_key>", "<arg_value>", "x", "</arg_value>",
        "<arg_key>", "days", "</arg_key>", "<arg_value>", "2", "</arg_value>", "</tool_call>"}},
      {"<function=",
       {"<tool_call>", "\n", "<function=", "tide", ">\n", "<parameter=", "port", ">\nx\n", "</parameter>\n",
        "<parameter=", "days", ">\n2\n", "</parameter>\n", "</function>", "\n", "</tool_call>"}},
      {"<|tool_call>", {"<|tool_call>", R"(call:tide{port:<|"|>x<|"|>,days:2})", "<tool_call|>"}},
      {"<|tool_call|>", {"<|tool_call|>", R"([{"name": "tide", "arguments": {"port": "x", "days": 2}}])"}},
      {"<|tool_call_argument_begin|>",
       {"<|tool_calls_section_begin|>", "<|tool_call_begin|>", "functions.tide:0",
        "<|tool_call_argument_begin|>", R"({"port": "x", "days": 2})", "<|tool_call_end|>",
        "<|tool_calls_section_end|>"}},
      {"", {"<tool_call>", R"({"name": "tide", "arguments": {"port": "x", "days": 2}})", "</tool_call>"}}};
  for (const auto& [sign, parts] : calls) {
    speak(sign, Start::kFresh);
    for (const std::string_view& dropped : parts) {
      if (!dropped.starts_with('<') || (sign == "<arg_key>" && &dropped == &parts[2])) continue;
      std::string text;
      for (const std::string_view& part : parts) text += &part == &dropped ? "" : part;
      expect(text, R"([call tide]{"port":"x","days":2})");
    }
  }
  speak("", Start::kFresh);
  expect(R"(<tool_call>{"name": "tide", "arguments": "{\"days\": 2}", "id": 1}</tool_call>)",
         R"([call tide]{"days": 2})");
}

TEST_F(AnswerParser, WhatCouldMeanAnotherThingIsNoWholeCall) {
  speak("<arg_key>", Start::kAfterReasoning);
  expect("tide", "[c]tide");
  expect("<tool_call>now", "[c]<tool_call>now");
  expect("<tool_call>tide</tool_call>tide", "[call tide]{}[c]tide");
  EXPECT_EQ(split_answer({"<tool_call>tide<arg_key>port</arg_key><arg_value>x</arg_value>"}, shape_, true),
            R"([call tide]{"port":"x</arg_value>)");
  speak("<function=", Start::kFresh);
  expect("Use <function=tide> for that.", "[c]Use <function=tide> for that.");
  speak("", Start::kFresh);
  expect(R"({"name": "tide", "arguments": {}})", R"([c]{"name": "tide", "arguments": {}})");
}

TEST_F(AnswerParser, NoPartOfACutCallIsText) {
  // With each dialect's sign, the start that shows a call, and the rest before its arguments.
  const std::vector<std::array<std::string_view, 3>> heads{
      {"<arg_key>", "<tool_call>", "tide<arg_key>port</arg_key"},
      {"<function=", "<tool_call>", "\n<function=tide>\n<parameter=port"},
      {"<|tool_call>", "<|tool_call>", "call:tide"},
      {"<|tool_call|>", "<|tool_call|>", R"([{"name": "tide", "arguments": )"},
      {"<|tool_call_argument_begin|>", "<|tool_calls_section_begin|>",
       "<|tool_call_begin|>functions.tide:0<|tool_call_argument_begin|>"},
      {"<｜tool▁sep｜> ```json", "<｜tool▁calls▁begin｜>",
       "<｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n```json\n"},
      {R"(<|start_header_id|>ipython "parameters")", R"({"name": "tide")", R"(, "parameters": )"},
      {"", "<tool_call>", R"({"arguments": {"port": "Brest"}, "name": "tide")"}};
  for (const auto& [sign, start, rest] : heads) {
    speak(sign, Start::kFresh);
    for (size_t length = 0; length <= rest.size(); ++length)
      ASSERT_EQ(trimmed(split_answer({"So.\n", start, rest.substr(0, length)}, shape_, true)), "[c]So.")
          << start << length;
  }
  EXPECT_EQ(split_answer({R"(<tool_call>{"name": "now"}</tool_call><tool_call>{"na)"}, shape_, true),
            "[call now]{}");
  EXPECT_EQ(split_answer({"Write <tool_call> and th"}, shape_, true), "[c]Write <tool_call> and th");
  speak("<arg_key>", Start::kFresh);
  EXPECT_EQ(split_answer({"<tool_call>tide<arg_key>hours</arg_key><arg_value>[1, 2"}, shape_, true),
            R"([call tide]{"hours":)");
}

TEST_F(AnswerParser, NoArgumentIsLostOrCutUnseen) {
  speak("", Start::kFresh);
  const std::string head = R"(<tool_call>{"name": "tide", "arguments": )";
  expect(head + R"({"port": "a"}, "days": 2}}</tool_call>)", R"([call tide]{"port":"a","days":2})");
  expect(head + R"({"port": "f("}" + x"}})", R"([call tide]{"port":"f("[c]" + x"}})");
  expect(head + R"({"port": "a\u00)", R"([call tide]{"port":"a)");
  expect(head + "null}</tool_call>", "[call tide]{}");

  speak("<function=", Start::kFresh);
  const std::string note = "<tool_call>\n<function=tide>\n<parameter=note>\na\n";
  expect(
      note +
          "<parameter=port>\nb\n</parameter>\n<parameter=port>\nc\n</parameter>\n</function>\n</tool_call>",
      R"([call tide]{"note":"a\n<parameter=port>\nb","port":"c"})");
  expect(note + "</parameter>\n</function>\nDone.", R"([call tide]{"note":"a"}[c]Done.)");
  expect(note + "</function>\n</tool_call>\nDone.", R"([call tide]{"note":"a"}[c]Done.)");
  expect("```\n<function=tide>\n</function>\n```", "[c]```\n<function=tide>\n</function>\n```");
}

TEST_F(AnswerParser, AMarkerWithATokenOfItsOwnCountsOnlyAsThatToken) {
  static constexpr std::array<std::string_view, 4> kTokens{"</think>", "<tool_call>", "</tool_call>",
                                                           "</arg_value>"};
  speak("<arg_key>", Start::kInReasoning);
  shape_.marker_tokens = kTokens;
  EXPECT_EQ(split_answer({"a</think>b", "</think>", "c<tool_call>now</tool_call>"}, shape_),
            "[r]a</think>b[c]c<tool_call>now</tool_call>");
  EXPECT_EQ(split_answer(
                {"</think>", "<tool_call>", "tide<arg_key>port</arg_key><arg_value>x</arg_value></tool_call>",
                 "</arg_value>", "</tool_call>"},
                shape_),
            R"([call tide]{"port":"x</arg_value></tool_call>"})");
  speak("<function=", Start::kFresh);
  shape_.marker_tokens = kTokens;
  const std::string_view quoted = "So: <tool_call>\n<function=tide>\n</function>\n</tool_call>";
  EXPECT_EQ(split_answer({quoted}, shape_), fmt::format("[c]{}", quoted));
}

TEST_F(AnswerParser, ABegunAnswerGivesOnlyNewProseButAWholeCall) {
  speak("<arg_key>", Start::kInReasoning);
  shape_.begun = "Look ";
  expect(" up.</think>So", "[r] up.[c]So");
  shape_.begun = "Look.</think>It is";
  expect("\n4 m", "[c]\n4 m");
  shape_.begun = "</think>Wait.<tool_call>tide<arg_key>port</arg_key><arg_value>Br";
  expect("est</arg_value></tool_call>", R"([call tide]{"port":"Brest"})");
}

TEST(ResumeObject, KeepsOnlyWhatCannotGrow) {
  const auto resumed = [](const char* text) { return to_text(Json(resume_object(text))); };
  EXPECT_EQ(resumed(R"({"a": 1, "b": "Br)"), R"([{"a":1,"b":"Br"},true])");
  EXPECT_EQ(resumed(R"({"a": 1, "b": "Br")"), R"([{"a":1,"b":"Br"},false])");
  EXPECT_EQ(resumed(R"({"a": 1, "b": 2)"), R"([{"a":1},false])");
  EXPECT_EQ(resumed(R"({"a": 1, "b": ["x)"), R"([{"a":1},false])");
  EXPECT_EQ(resumed(R"({"a": 1, "b":)"), R"([{"a":1},false])");
  EXPECT_EQ(resumed(""), "[{},false]");
}

TEST(SalvageObject, KeepsWhatIsWhole) {
  const std::string whole = R"({"a": [1, {"b": "x\"\u00e9"}], "c": true})";
  for (size_t length = 0; length <= whole.size(); ++length) {
    const Json salvaged = salvage_object(whole.substr(0, length));
    EXPECT_TRUE(salvaged.is_object());
    if (length > whole.find("],")) {
      EXPECT_EQ(salvaged["a"], Json::parse(whole)["a"]) << length;
    }
  }
  EXPECT_EQ(salvage_object(R"({"a": "Br)"), Json({{"a", "Br"}}));
  EXPECT_EQ(salvage_object("[1]"), Json::object());
}

}  // namespace
}  // namespace numoe::coordinator
