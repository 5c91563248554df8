#include "coordinator/chat/reader.h"

#include <algorithm>

#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

bool is_space(char byte) { return kSpaces.find(byte) != std::string_view::npos; }

}  // namespace

bool Reader::wait_for_more() {
  is_whole_ = is_whole_ || !source_(text_);
  return !is_whole_;
}

std::optional<char> Reader::peek() {
  while (position_ == text_.size()) {
    if (!wait_for_more()) return std::nullopt;
  }
  return text_[position_];
}

bool Reader::is_at(std::string_view text) {
  while (true) {
    const std::string_view have = std::string_view(text_).substr(position_, text.size());
    if (have == text) return true;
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

bool Reader::skip_loosely(std::string_view marker) {
  const size_t start = position_;
  marker = trimmed(marker);
  for (size_t i = 0; i < marker.size(); ++i) {
    if (i == 0 || is_space(marker[i]) || marker[i - 1] == '>') skip_spaces();
    if (is_space(marker[i]) || skip(marker.substr(i, 1))) continue;
    position_ = start;
    return false;
  }
  return true;
}

std::string Reader::read_until(std::string_view stops) {
  const size_t start = position_;
  while (stops.find(peek().value_or(stops.front())) == std::string_view::npos) ++position_;
  return text_.substr(start, position_ - start);
}

std::string_view Reader::pass_until(std::initializer_list<std::string_view> markers, Sink sink) {
  size_t passed = position_;
  const auto pass_to = [&](size_t end) {
    if (end > passed) sink(std::string_view(text_).substr(passed, end - passed));
    passed = std::max(passed, end);
  };
  while (true) {
    const std::string_view rest = std::string_view(text_).substr(position_);
    const auto* const candidate = std::ranges::find_if(markers, [&](std::string_view marker) {
      return !marker.empty() && (rest.starts_with(marker) || (!is_whole_ && marker.starts_with(rest)));
    });
    if (candidate != markers.end() && rest.starts_with(*candidate)) {
      pass_to(position_);
      position_ += candidate->size();
      return *candidate;
    }
    if (candidate == markers.end() && !rest.empty()) {
      ++position_;
    } else if (is_whole_) {
      pass_to(position_);
      return "";
    } else {
      pass_to(position_ - unfinished_bytes(std::string_view(text_).substr(0, position_)));
      wait_for_more();
    }
  }
}

}  // namespace numoe::coordinator
