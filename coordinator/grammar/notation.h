#pragma once

#include <array>
#include <string_view>

namespace numoe::coordinator {

/// In a marker, it stands for a short word or number that varies, such as the type of a value.
inline constexpr std::string_view kLabel = "{}";

/// How a model writes values. The defaults are JSON's.
struct Notation {
  std::string_view open = "{";
  std::string_view before_key = "\"";
  std::string_view after_key = "\":";
  std::string_view after_value = {};
  std::string_view separator = ",";
  std::string_view close = "}";
  bool has_spaces = true;
  std::string_view quote = "\"";
  bool escapes = true;  ///< In strings and keys.
  /// For values without quotes, which end at `after_value` only if a key, `close` or this follows.
  std::string_view after_close = {};
  std::string_view never_in_key = {};  ///< Bytes.
  /// The label in `after_key` for a string, a number, a boolean, null, an array and an object.
  std::array<std::string_view, 6> labels = {};
  const Notation* inner = nullptr;       ///< Of an object's values, if it is another.
  const Notation* structured = nullptr;  ///< Of objects and arrays, likewise.
};

inline constexpr Notation kJsonNotation;

}  // namespace numoe::coordinator
