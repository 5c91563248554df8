#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "coordinator/grammar/notation.h"

namespace numoe::coordinator {

/// Where calls need no marker, one starts so.
inline constexpr std::string_view kBareCallStart = "\n{\"name\"";

/// Markers around a part of an answer, with the white space that templates write. The parser takes any.
struct Block {
  std::string_view open = {};
  std::string_view close = {};
  std::string_view other_open = {};  ///< A variant that models write too.
};

/// How a family of models marks its reasoning and its tool calls. The parser, the grammar of a demanded call
/// and the writer of earlier calls all follow it. Calls nest so:
///
///     section.open
///       call.open  before_name NAME after_name  ARGUMENTS  call.close
///       separator, and further calls
///     section.close
struct Dialect {
  enum class Calls {
    kTagged,  ///< Each argument is between tags. Its schema says whether a value is raw text or JSON.
    kNamed,   ///< The arguments are an object.
    kObject,  ///< One JSON object has both the name and the arguments.
  };

  std::array<std::string_view, 2> signs = {};  ///< In a template that speaks it.

  Block reasoning{"<think>", "</think>"};
  /// Whether the model may switch to reasoning at any time, and not only at the start.
  bool has_channels = false;
  /// If set, an answer is a series of messages, each with a header that names its channel, and perhaps a
  /// tool: Harmony. This starts each but the first. The other markers then give one usual header of each
  /// kind.
  std::string_view next_message = {};
  Block content = {};  ///< If it has markers, they come before any calls, with or without text between them.
  std::string_view end = {};  ///< Before the token that ends an answer.

  Calls calls = Calls::kObject;
  Block section = {};
  std::string_view separator = {};
  Block call = {};
  std::string_view before_name = {};
  bool numbers_calls = false;  ///< As in "NAME:0", through the whole conversation.
  std::string_view after_name = {};
  std::string_view arguments_key = "arguments";
  Notation arguments = kJsonNotation;
  Block json_arguments = {};  ///< An object within these may stand for tagged arguments.

  /// Whether a token is part of one of its markers.
  [[nodiscard]] bool uses(std::string_view spelling) const;
  /// The first tag of each marker with which calls may start.
  [[nodiscard]] std::vector<std::string_view> call_openers() const;
  /// Those, and a tag before the name, which is enough where the model drops the others.
  [[nodiscard]] std::vector<std::string_view> call_starts() const;
  [[nodiscard]] bool has_headers() const { return !next_message.empty(); }
  [[nodiscard]] bool frames_content() const { return !content.open.empty(); }
  /// Whether a call needs no marker.
  [[nodiscard]] bool has_bare_calls() const { return section.open.empty() && call.open.empty(); }
};

/// Qwen's JSON calls, unless the template shows the signs of another dialect.
const Dialect& dialect_of(std::string_view chat_template);

/// A marker's tags and labels and the texts between them, without white space around either.
std::vector<std::string_view> parts_of_marker(std::string_view marker);
/// The first of those, or "".
std::string_view first_tag(std::string_view marker);

}  // namespace numoe::coordinator
