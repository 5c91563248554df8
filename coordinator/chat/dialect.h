#pragma once

#include "coordinator/grammar/notation.h"

namespace numoe::coordinator {

/// How a family of models marks its reasoning and its tool calls.
struct Dialect {
  enum class Calls {
    kTagged,  ///< A name, then each argument between tags. Its schema says whether a value is raw text or
              ///< JSON.
    kNamed,   ///< A name, then an object.
    kObject,  ///< A JSON object with "name" and "arguments".
    kList,    ///< A JSON list of those.
  };

  std::string_view sign;  ///< In a template that speaks it.
  std::string_view open_reasoning = "<think>";
  std::string_view close_reasoning = "</think>";
  Calls calls;
  std::string_view open_call = "<tool_call>";
  std::string_view other_open_call = {};  ///< That its models write too.
  std::string_view before_name = {};
  std::string_view after_name = {};
  Notation arguments = kJsonNotation;
  std::string_view close_call = "</tool_call>";

  /// Whether a control token is part of one of its markers.
  [[nodiscard]] bool uses(std::string_view spelling) const;
};

/// Qwen's JSON calls, unless the template shows a sign of another dialect.
const Dialect& dialect_of(std::string_view chat_template);

}  // namespace numoe::coordinator
