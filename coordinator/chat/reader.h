#pragma once

#include <optional>
#include <string>

#include "base/function_ref.h"
#include "base/text.h"

namespace numoe::coordinator {

/// Reads a text that is still being written. It waits for only as much as each question needs, so a parser is
/// written as if the text were whole, and cannot depend on how it was cut.
class Reader {
 public:
  /// Adds to the text, or returns false at its end.
  using Source = FunctionRef<bool(std::string& text)>;
  using Sink = FunctionRef<void(std::string_view)>;

  explicit Reader(Source source) : source_(source) {}

  [[nodiscard]] size_t position() const { return position_; }
  void go_back_to(size_t position) { position_ = position; }

  /// Empty at the end.
  std::optional<char> peek();
  bool is_at(std::string_view text);
  bool skip(std::string_view text);
  void skip_spaces();
  /// Skips a marker, with any white space before it and for that within it. It stays where it was if it
  /// fails.
  bool skip_loosely(std::string_view marker);
  /// Reads up to one of some bytes, or the end.
  std::string read_until(std::string_view stops);
  /// Passes on whole characters as they come, up to the first of the markers, which it skips and returns.
  /// Returns "" at the end. Empty markers are ignored.
  std::string_view pass_until(std::initializer_list<std::string_view> markers, Sink sink);

 private:
  bool wait_for_more();

  Source source_;
  std::string text_;
  size_t position_ = 0;
  bool is_whole_ = false;
};

}  // namespace numoe::coordinator
