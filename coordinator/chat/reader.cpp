#include "coordinator/chat/reader.h"

#include <algorithm>
#include <cctype>

#include "coordinator/chat/dialect.h"
#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

bool is_space(char byte) { return kSpaces.find(byte) != std::string_view::npos; }

}  // namespace

Reader::Reader(Source source, std::string_view begun, std::span<const std::string_view> marker_tokens)
    : source_(source), marker_tokens_(marker_tokens) {
  text_.add(begun, true);
}

bool Reader::wait_for_more() {
  is_whole_ = is_whole_ || !source_(text_);
  if (is_whole_ && text_.is_cut) ++cuts_met_;
  return !is_whole_;
}

bool Reader::is_only_spelt(size_t start, size_t end) const {
  const std::string_view text = std::string_view(text_.bytes).substr(start, end - start);
  return std::ranges::any_of(marker_tokens_, [&](std::string_view spelling) {
    const size_t found = text.find(spelling);
    return found != std::string_view::npos && !text_.is_special[start + found];
  });
}

bool Reader::has_passed(std::string_view marker, size_t position) const {
  for (size_t at = since(0).find(marker, position); at != std::string_view::npos;
       at = since(0).find(marker, at + 1)) {
    if (!is_only_spelt(at, at + marker.size())) return true;
  }
  return false;
}

bool Reader::looks_ahead(FunctionRef<bool()> question) {
  const size_t start = position_;
  const bool answer = question();
  position_ = start;
  return answer;
}

bool Reader::tries(FunctionRef<bool()> question) {
  const size_t start = position_;
  if (question()) return true;
  position_ = start;
  return false;
}

std::optional<char> Reader::peek() {
  while (position_ == text_.bytes.size()) {
    if (!wait_for_more()) return std::nullopt;
  }
  return text_.bytes[position_];
}

bool Reader::is_at_own_end() {
  return looks_ahead([&] {
    skip_spaces();
    return !peek() && !text_.is_cut;
  });
}

bool Reader::is_at(std::string_view text) {
  while (true) {
    const std::string_view have = std::string_view(text_.bytes).substr(position_, text.size());
    if (have == text) return !is_only_spelt(position_, position_ + text.size());
    if (!text.starts_with(have) || !wait_for_more()) return false;
  }
}

bool Reader::skip(std::string_view text) {
  if (!is_at(text)) return false;
  position_ += text.size();
  return true;
}

void Reader::skip_spaces() {
  while (is_space(peek().value_or('.'))) ++position_;
}

bool Reader::skip_label() {
  constexpr size_t kLongest = 16;
  const size_t start = position_;
  while (position_ < start + kLongest && std::isalnum(static_cast<unsigned char>(peek().value_or('.'))) != 0)
    ++position_;
  label_ = since(start);
  return !label_.empty();
}

bool Reader::skip_loosely(std::string_view marker) {
  return tries([&] {
    return std::ranges::all_of(parts_of_marker(marker), [&](std::string_view part) {
      skip_spaces();
      return part == kLabel ? skip_label() : skip(part);
    });
  });
}

bool Reader::skip_parts(std::string_view marker) {
  bool has_any = false;
  for (const std::string_view part : parts_of_marker(marker)) has_any |= skip_loosely(part);
  return has_any;
}

std::string Reader::read_until(std::string_view stops) {
  const size_t start = position_;
  while (stops.find(peek().value_or(stops.front())) == std::string_view::npos) ++position_;
  return std::string(since(start));
}

std::string_view Reader::pass_until(std::span<const std::string_view> markers, Sink sink) {
  size_t passed = position_;
  const auto pass_to = [&](size_t end) {
    if (end > passed) sink(std::string_view(text_.bytes).substr(passed, end - passed));
    passed = std::max(passed, end);
  };
  while (true) {
    const std::string_view rest = std::string_view(text_.bytes).substr(position_);
    const auto candidate = std::ranges::find_if(markers, [&](std::string_view marker) {
      if (marker.empty()) return false;
      return rest.starts_with(marker) ? !is_only_spelt(position_, position_ + marker.size())
                                      : !is_whole_ && marker.starts_with(rest);
    });
    if (candidate != markers.end() && rest.starts_with(*candidate)) {
      pass_to(position_);
      return *candidate;
    }
    if (candidate == markers.end() && !rest.empty()) {
      ++position_;
    } else if (is_whole_) {
      if (text_.is_cut) ++cuts_met_;
      pass_to(position_);
      return "";
    } else {
      pass_to(position_ - unfinished_bytes(since(0)));
      wait_for_more();
    }
  }
}

}  // namespace numoe::coordinator
