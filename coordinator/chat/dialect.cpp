#include "coordinator/chat/dialect.h"

#include <algorithm>

#include "base/text.h"

namespace numoe::coordinator {
namespace {

constexpr Notation kBetweenTags{.quote = "", .escapes = false, .structured = &kJsonNotation};

constexpr Notation tags(std::string_view before_key, std::string_view after_key, std::string_view after_value,
                        std::string_view close) {
  return {.open = "",
          .before_key = before_key,
          .after_key = after_key,
          .after_value = after_value,
          .separator = "",
          .close = close,
          .has_spaces = false,
          .quote = "",
          .escapes = false,
          .after_close = "</tool_call>",
          .never_in_key = "<>\n",
          .inner = &kBetweenTags};
}

/// For <tag name="KEY">VALUE</tag>, within a tag that names the tool.
constexpr Notation attributes(std::string_view before_key, std::string_view after_key,
                              std::string_view after_value, std::string_view end_of_call,
                              std::array<std::string_view, 6> labels = {}) {
  Notation notation = tags(before_key, after_key, after_value, "");
  notation.after_close = end_of_call;
  notation.never_in_key = "\"<>\n";
  notation.labels = labels;
  return notation;
}

constexpr Dialect dsml(std::string_view sign, Block section) {
  return {
      .signs = {"｜DSML｜", sign},
      .calls = Dialect::Calls::kTagged,
      .section = section,
      .call = {"", "</｜DSML｜invoke>\n"},
      .before_name = "<｜DSML｜invoke name=\"",
      .after_name = "\">\n",
      .arguments = attributes("<｜DSML｜parameter name=\"", R"(" string="{}">)", "</｜DSML｜parameter>\n",
                              "</｜DSML｜invoke>", {"true", "false", "false", "false", "false", "false"})};
}

constexpr Block kQwenReasoning{"<think>\n", "\n</think>\n\n"};
constexpr Block kDeepSeekSection{"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"};

constexpr std::array kDialects{
    // DeepSeek-V3.2 and V4
    dsml("function_calls", {"\n\n<｜DSML｜function_calls>\n", "</｜DSML｜function_calls>"}),
    dsml("", {"\n\n<｜DSML｜tool_calls>\n", "</｜DSML｜tool_calls>"}),
    // MiniMax-M2
    Dialect{.signs = {"<minimax:tool_call>"},
            .reasoning = kQwenReasoning,
            .calls = Dialect::Calls::kTagged,
            .section = {"<minimax:tool_call>\n", "</minimax:tool_call>"},
            .call = {"", "</invoke>\n"},
            .before_name = "<invoke name=\"",
            .after_name = "\">\n",
            .arguments = attributes("<parameter name=\"", "\">", "</parameter>\n", "</invoke>")},
    // Kimi K3
    Dialect{.signs = {"<|open|>", "<|sep|>"},
            .reasoning = {"<|open|>think<|sep|>", "<|close|>think<|sep|>"},
            .content = {"<|open|>response<|sep|>", "<|close|>response<|sep|>"},
            .end = "<|close|>message<|sep|>",
            .calls = Dialect::Calls::kTagged,
            .section = {"<|open|>tools<|sep|>", "<|close|>tools<|sep|>"},
            .call = {"", "<|close|>call<|sep|>"},
            .before_name = "<|open|>call tool=\"",
            .after_name = R"(" index="{}"<|sep|>)",
            .arguments = attributes("<|open|>argument key=\"", R"(" type="{}"<|sep|>)",
                                    "<|close|>argument<|sep|>", "<|close|>call<|sep|>",
                                    {"string", "number", "boolean", "null", "array", "object"}),
            .json_arguments = {R"(<|open|>json type="object"<|sep|>)", "<|close|>json<|sep|>"}},
    // gpt-oss
    Dialect{.signs = {"<|channel|>", "<|message|>"},
            .reasoning = {"<|channel|>analysis<|message|>", "<|end|>"},
            .next_message = "<|start|>assistant",
            .content = {"<|channel|>final<|message|>"},
            .calls = Dialect::Calls::kNamed,
            .call = {"<|channel|>commentary to="},
            .before_name = "functions.",
            .after_name = " <|constrain|>json<|message|>"},
    // GLM-4.5
    Dialect{.signs = {"</arg_key>\n<arg_value>{{"},
            .calls = Dialect::Calls::kTagged,
            .separator = "\n",
            .call = {"<tool_call>", "</tool_call>"},
            .after_name = "\n",
            .arguments = tags("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n", "")},
    // GLM
    Dialect{.signs = {"<arg_key>"},
            .calls = Dialect::Calls::kTagged,
            .call = {"<tool_call>", "</tool_call>"},
            .arguments = tags("<arg_key>", "</arg_key><arg_value>", "</arg_value>", "")},
    // Qwen3-Coder
    Dialect{.signs = {"<function="},
            .reasoning = kQwenReasoning,
            .calls = Dialect::Calls::kTagged,
            .separator = "\n",
            .call = {"<tool_call>\n", "</tool_call>"},
            .before_name = "<function=",
            .after_name = ">\n",
            .arguments = tags("<parameter=", ">\n", "\n</parameter>\n", "</function>\n")},
    // Gemma
    Dialect{.signs = {"<|tool_call>"},
            .reasoning = {"<|channel>thought\n", "\n<channel|>", "<|channel>"},
            .has_channels = true,
            .calls = Dialect::Calls::kNamed,
            .call = {"<|tool_call>", "<tool_call|>"},
            .before_name = "call:",
            .arguments = {.before_key = "",
                          .after_key = ":",
                          .has_spaces = false,
                          .quote = "<|\"|>",
                          .escapes = false,
                          .never_in_key = ":,{}<\n"}},
    // Granite
    Dialect{
        .signs = {"<|tool_call|>"}, .section = {"<|tool_call|>[", "]", "<tool_call>["}, .separator = ", "},
    // Kimi-K2
    Dialect{.signs = {"<|tool_call_argument_begin|>"},
            .calls = Dialect::Calls::kNamed,
            .section = {"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>",
                        "<|tool_call_section_begin|>"},
            .call = {"<|tool_call_begin|>", "<|tool_call_end|>"},
            .before_name = "functions.",
            .numbers_calls = true,
            .after_name = "<|tool_call_argument_begin|>"},
    // DeepSeek-V3 and R1
    Dialect{.signs = {"<｜tool▁sep｜>", "```json"},
            .calls = Dialect::Calls::kNamed,
            .section = kDeepSeekSection,
            .separator = "\n",
            .call = {"<｜tool▁call▁begin｜>", "\n```<｜tool▁call▁end｜>"},
            .before_name = "function<｜tool▁sep｜>",
            .after_name = "\n```json\n"},
    // DeepSeek-V3.1
    Dialect{.signs = {"<｜tool▁sep｜>"},
            .calls = Dialect::Calls::kNamed,
            .section = kDeepSeekSection,
            .call = {"<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"},
            .after_name = "<｜tool▁sep｜>"},
    // Llama 3
    Dialect{.signs = {"<|start_header_id|>ipython", "\"parameters\""},
            .section = {.other_open = "<|python_tag|>"},
            .separator = "; ",
            .arguments_key = "parameters"},
    // Qwen
    Dialect{.reasoning = kQwenReasoning, .separator = "\n", .call = {"<tool_call>\n", "\n</tool_call>"}},
};

}  // namespace

bool Dialect::uses(std::string_view spelling) const {
  const auto has_it = [&](std::string_view marker) {
    return marker.find(spelling) != std::string_view::npos;
  };
  const auto is_in_block = [&](const Block& block) {
    return has_it(block.open) || has_it(block.close) || has_it(block.other_open);
  };
  const std::array others{before_name,
                          after_name,
                          arguments.before_key,
                          arguments.after_key,
                          arguments.after_value,
                          arguments.close,
                          arguments.quote,
                          next_message,
                          end};
  return is_in_block(reasoning) || is_in_block(section) || is_in_block(call) || is_in_block(content) ||
         std::ranges::any_of(others, has_it);
}

std::vector<std::string_view> Dialect::call_openers() const {
  std::vector openers{first_tag(section.open), first_tag(section.other_open), first_tag(call.open),
                      first_tag(call.other_open)};
  std::erase(openers, "");
  return openers;
}

std::vector<std::string_view> Dialect::call_starts() const {
  std::vector<std::string_view> starts = call_openers();
  if (before_name.starts_with('<')) starts.push_back(before_name);
  return starts;
}

const Dialect& dialect_of(std::string_view chat_template) {
  const auto is_shown = [&](std::string_view sign) {
    return chat_template.find(sign) != std::string_view::npos;
  };
  return *std::ranges::find_if(
      kDialects, [&](const Dialect& dialect) { return std::ranges::all_of(dialect.signs, is_shown); });
}

std::vector<std::string_view> parts_of_marker(std::string_view marker) {
  std::vector<std::string_view> parts;
  for (marker = trimmed(marker); !marker.empty(); marker = trimmed(marker.substr(parts.back().size())))
    parts.push_back(first_tag(marker));
  return parts;
}

std::string_view first_tag(std::string_view marker) {
  marker = trimmed(marker);
  if (marker.starts_with(kLabel)) return kLabel;
  // Kimi K3 has tokens for the brackets of its tags.
  constexpr std::string_view kBracket = "<|sep|>";
  if (marker.starts_with("<|open|>") || marker.starts_with("<|close|>"))
    return marker.substr(0, std::min(marker.find(kBracket), marker.size()) + kBracket.size());
  const size_t end = std::min(marker.find('>'), marker.size()) + 1;
  return trimmed(marker.substr(0, std::min({end, marker.find('<', 1), marker.find(kLabel)})));
}

}  // namespace numoe::coordinator
