#include "coordinator/chat/dialect.h"

#include <algorithm>
#include <array>

namespace numoe::coordinator {
namespace {

constexpr Notation kBetweenTags{.quote = "", .escapes = false, .structured = &kJsonNotation};

constexpr Notation tags(std::string_view before_key, std::string_view after_key, std::string_view after_value,
                        std::string_view end_tag, std::string_view close) {
  return {.open = "",
          .before_key = before_key,
          .after_key = after_key,
          .after_value = after_value,
          .separator = "",
          .close = close,
          .has_spaces = false,
          .quote = "",
          .escapes = false,
          .never_in_value = end_tag,
          .never_in_key = "<>\n",
          .inner = &kBetweenTags};
}

constexpr std::array kDialects{
    // GLM-4.5
    Dialect{.sign = "</arg_key>\n<arg_value>{{",
            .calls = Dialect::Calls::kTagged,
            .after_name = "\n",
            .arguments = tags("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n", "</arg_value>", "")},
    // GLM
    Dialect{.sign = "<arg_key>",
            .calls = Dialect::Calls::kTagged,
            .arguments = tags("<arg_key>", "</arg_key><arg_value>", "</arg_value>", "</arg_value>", "")},
    // Qwen3-Coder
    Dialect{.sign = "<function=",
            .calls = Dialect::Calls::kTagged,
            .before_name = "\n<function=",
            .after_name = ">\n",
            .arguments = tags("<parameter=", ">\n", "\n</parameter>\n", "</parameter>", "</function>\n")},
    // Gemma
    Dialect{.sign = "<|tool_call>",
            .open_reasoning = "<|channel>thought",
            .close_reasoning = "<channel|>",
            .calls = Dialect::Calls::kNamed,
            .open_call = "<|tool_call>",
            .before_name = "call:",
            .arguments = {.before_key = "",
                          .after_key = ":",
                          .sorts_keys = true,
                          .has_spaces = false,
                          .quote = "<|\"|>",
                          .escapes = false,
                          .never_in_key = ":,{}<\n"},
            .close_call = "<tool_call|>"},
    // Granite
    Dialect{.sign = "<|tool_call|>",
            .calls = Dialect::Calls::kList,
            .open_call = "<|tool_call|>",
            .other_open_call = "<tool_call>",
            .close_call = ""},
    // Qwen
    Dialect{.sign = "", .calls = Dialect::Calls::kObject},
};

}  // namespace

bool Dialect::uses(std::string_view spelling) const {
  const std::array markers{other_open_call, open_reasoning,       close_reasoning,     open_call,
                           close_call,      arguments.before_key, arguments.after_key, arguments.after_value,
                           arguments.quote};
  return std::ranges::any_of(
      markers, [&](std::string_view marker) { return marker.find(spelling) != std::string_view::npos; });
}

const Dialect& dialect_of(std::string_view chat_template) {
  return *std::ranges::find_if(kDialects, [&](const Dialect& dialect) {
    return chat_template.find(dialect.sign) != std::string_view::npos;
  });
}

}  // namespace numoe::coordinator
