#pragma once

#include "coordinator/chat/dialect.h"
#include "coordinator/chat/reader.h"
#include "coordinator/json.h"

namespace numoe::coordinator {

inline constexpr std::string_view kEndsOfToolNames = " \t\r\n<>{}()[]\"'`,";

struct Tool {
  std::string name;
  Json parameters;  ///< A JSON Schema.
  bool is_strict = false;
};

/// What a prompt leaves its answer to be.
struct AnswerShape {
  enum class Start { kFresh, kInReasoning, kAfterReasoning, kInContent };

  const Dialect* dialect;
  Start start = Start::kFresh;
  std::vector<Tool> tools = {};  ///< With none, a call is only text.
  bool is_json_or_calls = false;
};

enum class DeltaKind {
  kReasoning,
  kContent,
  kCall,       ///< A call begins; the text is its whole name.
  kArguments,  ///< Of the latest call, in JSON.
};

using DeltaSink = FunctionRef<void(DeltaKind, std::string_view)>;

/// Splits an answer as it is written. What is no well-formed call is text, and a call that goes wrong after
/// it has begun keeps arguments that are not whole JSON, so that no client runs it.
void parse_answer(Reader::Source source, const AnswerShape& shape, DeltaSink sink);

}  // namespace numoe::coordinator
