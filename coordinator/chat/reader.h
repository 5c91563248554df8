#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/text.h"

namespace numoe::coordinator {

/// What a model has written so far.
struct WrittenText {
  std::string bytes;
  std::vector<bool> is_special;  ///< For each byte, whether it came in a control or user-defined token.
  bool is_cut = false;           ///< The answer ended at a limit, so the model had more to say.

  void add(std::string_view text, bool special = false) {
    bytes += text;
    is_special.resize(bytes.size(), special);
  }
};

/// Reads a text that is still being written. It waits for only as much as each question needs, so a parser is
/// written as if the text were whole, and cannot depend on how it was cut.
class Reader {
 public:
  /// Adds to the text, or returns false at its end.
  using Source = FunctionRef<bool(WrittenText& text)>;
  using Sink = FunctionRef<void(std::string_view)>;

  /// The text starts with `begun`. Whatever has one of the `marker_tokens` in it matches only special tokens.
  Reader(Source source, std::string_view begun, std::span<const std::string_view> marker_tokens);

  [[nodiscard]] size_t position() const { return position_; }
  void go_to(size_t position) { position_ = position; }
  /// Valid until more is read.
  [[nodiscard]] std::string_view since(size_t position) const {
    return std::string_view(text_.bytes).substr(position, position_ - position);
  }
  /// Of a view into the text.
  [[nodiscard]] size_t position_of(std::string_view part) const {
    return static_cast<size_t>(part.data() - text_.bytes.data());
  }
  /// Whether a marker lies between there and here.
  [[nodiscard]] bool has_passed(std::string_view marker, size_t position) const;

  /// How often it has wanted more of a text that is cut.
  [[nodiscard]] size_t cuts_met() const { return cuts_met_; }

  /// Asks a question that reads on, and stays here.
  bool looks_ahead(FunctionRef<bool()> question);
  /// The same, but it stays only if the answer is no.
  bool tries(FunctionRef<bool()> question);

  /// Empty at the end.
  std::optional<char> peek();
  /// Whether only white space is left, and the model itself has ended the text.
  bool is_at_own_end();
  bool is_at(std::string_view text);
  bool skip(std::string_view text);
  void skip_spaces();
  /// Skips a marker, with any white space before it and for that within it. It stays where it was if it
  /// fails.
  bool skip_loosely(std::string_view marker);
  /// What stood for the latest kLabel that was skipped.
  [[nodiscard]] const std::string& label() const { return label_; }
  /// Skips those of a marker's parts that are there, and returns whether any was.
  bool skip_parts(std::string_view marker);
  /// Reads up to one of some bytes, or the end.
  std::string read_until(std::string_view stops);
  /// Passes on whole characters as they come, up to the first of the markers, which it returns and does not
  /// skip. Returns "" at the end. Empty markers are ignored.
  std::string_view pass_until(std::span<const std::string_view> markers, Sink sink);

 private:
  bool wait_for_more();
  bool skip_label();
  [[nodiscard]] bool is_only_spelt(size_t start, size_t end) const;

  Source source_;
  std::span<const std::string_view> marker_tokens_;
  WrittenText text_;
  size_t position_ = 0;
  bool is_whole_ = false;
  size_t cuts_met_ = 0;
  std::string label_;
};

}  // namespace numoe::coordinator
