#include "coordinator/chat/answer_parser.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "coordinator/chat/values.h"

namespace numoe::coordinator {
namespace {

using Start = AnswerShape::Start;

constexpr std::string_view kTideSchema = R"({"properties": {
    "port": {"type": "string"}, "days": {"type": "integer"}, "high": {"type": "boolean"},
    "zip": {"anyOf": [{"type": "string", "pattern": "^\\d{3}$"}, {"type": "integer", "maximum": 9}]}, "risk": {"enum": ["None", null]},
    "note": {"type": ["string", "null"]}, "hours": {"$ref": "#/$defs/list"}}, 
    "allOf": [{"properties": {"code": {"type": "string"}}}], "$defs": {"list": {"type": "array"}}})";

/// As "[r]reasoning[c]content[call name]arguments".
std::string split_answer(const std::vector<std::string_view>& pieces, const AnswerShape& shape) {
  size_t next = 0;
  const auto source = [&](std::string& text) {
    if (next == pieces.size()) return false;
    text += pieces[next++];
    return true;
  };
  std::string result;
  std::optional<DeltaKind> last;
  parse_answer(source, shape, [&](DeltaKind kind, std::string_view text) {
    if (kind != last && kind == DeltaKind::kReasoning) result += "[r]";
    if (kind != last && kind == DeltaKind::kContent) result += "[c]";
    result += kind == DeltaKind::kCall ? "[call " + std::string(text) + "]" : json_escaped(text);
    last = kind;
  });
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
  expect("Try <tool_call>now</tool_call> first.</think>Done", "[r]Try[call now]{}[r]  first.[c]Done");
  expect("</think>Write <tool_call> and then a name.", "[c]Write <tool_call> and then a name.");
  expect("</think><tool_call>tide<arg_key>port</arg_key><arg_value>Br", R"([call tide]{"port":"Br)");
  expect("</think><tool_call>tide<arg_key>days</arg_key><arg_value>2</arg_value>oops",
         R"([call tide]{"days":2[c]oops)");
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
  shape_.is_json_or_calls = true;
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
