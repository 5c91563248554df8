#pragma once

// What lies between a parser and the sink of its deltas.

#include <exception>
#include <string>
#include <utility>

#include "coordinator/chat/answer_parser.h"

namespace numoe::coordinator {

/// Ends the parse where the request wants no more.
struct Enough : std::exception, EarlyEnd {
  explicit Enough(std::string text) : EarlyEnd{std::move(text)} {}
};

/// Passes deltas on up to a stop text in the content, or a call too many.
class Gate {
 public:
  Gate(const AnswerShape& shape, DeltaSink sink) : shape_(shape), sink_(sink) {}

  void operator()(DeltaKind kind, std::string_view text) {
    if (kind == DeltaKind::kContent) return add_content(text);
    release(held_.size());
    if (kind == DeltaKind::kCall && std::exchange(has_call, true) && !shape_.allows_several_calls)
      throw Enough("");
    sink_(kind, text);
  }

  void finish() { release(held_.size()); }

  bool has_call = false;

 private:
  void add_content(std::string_view text) {
    held_ += text;
    // The one that ends first, which is the same however the text came.
    const std::string* first = nullptr;
    size_t end = SIZE_MAX;
    size_t doubtful = 0;
    for (const std::string& stop : shape_.stop_texts) {
      doubtful = std::max(doubtful, overlap(held_, stop));
      if (const size_t found = held_.find(stop); found != std::string::npos && found + stop.size() < end) {
        first = &stop;
        end = found + stop.size();
      }
    }
    release(first != nullptr ? end - first->size() : held_.size() - doubtful);
    if (first != nullptr) throw Enough(*first);
  }

  void release(size_t bytes) {
    if (bytes != 0) sink_(DeltaKind::kContent, std::string_view(held_).substr(0, bytes));
    held_.erase(0, bytes);
  }

  const AnswerShape& shape_;
  DeltaSink sink_;
  std::string held_;
};

/// Reasoning or content, without the white space that only sets it off from the markers around it.
class Prose {
 public:
  Prose(DeltaKind kind, const Reader& reader, size_t begun_bytes, Gate& gate)
      : kind_(kind), reader_(reader), begun_bytes_(begun_bytes), gate_(gate) {}

  /// Requires a view into the reader's text.
  void operator()(std::string_view text) {
    if (const size_t start = reader_.position_of(text); start < begun_bytes_) {
      text.remove_prefix(std::min(text.size(), begun_bytes_ - start));
      has_begun_ = true;
    }
    if (!has_begun_) {
      // The first line of an answer may be indented.
      text.remove_prefix(
          std::min(text.size(), text.find_first_not_of(kind_ == DeltaKind::kContent ? "\r\n" : kSpaces)));
      has_begun_ = !text.empty();
    }
    const size_t end = text.find_last_not_of(kSpaces) + 1;
    if (end != 0) gate_(kind_, std::exchange(spaces_, "").append(text.substr(0, end)));
    spaces_ += text.substr(end);
  }

  void keep_last_spaces() {
    if (!spaces_.empty()) gate_(kind_, spaces_);
  }

 private:
  DeltaKind kind_;
  const Reader& reader_;
  size_t begun_bytes_;
  Gate& gate_;
  bool has_begun_ = false;
  std::string spaces_;
};

}  // namespace numoe::coordinator
