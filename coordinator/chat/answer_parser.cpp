#include "coordinator/chat/answer_parser.h"

#include <functional>

#include "coordinator/chat/deltas.h"
#include "coordinator/chat/message_parser.h"

namespace numoe::coordinator {
namespace {

class PartParser {
 public:
  PartParser(Reader::Source source, const AnswerShape& shape, DeltaSink sink)
      : reader_(source, shape.begun, shape.marker_tokens),
        shape_(shape),
        dialect_(*shape.dialect),
        gate_(shape, sink) {
    if (shape.tools.empty()) return;
    openers_ = dialect_.call_starts();
    if (dialect_.has_bare_calls()) openers_.push_back(kBareCallStart);
  }

  void parse() {
    if (dialect_.has_headers())
      parse_messages(reader_, shape_, gate_);
    else
      read_parts();
    gate_.finish();
  }

 private:
  void read_parts() {
    if (skip_open_reasoning() || shape_.start == AnswerShape::Start::kInReasoning)
      read_reasoning();
    else
      reader_.skip_loosely(dialect_.reasoning.close);
    read_content();
  }

  bool skip_open_reasoning() {
    const Block& block = dialect_.reasoning;
    return reader_.skip_loosely(block.open) ||
           (!block.other_open.empty() && reader_.skip_loosely(block.other_open));
  }

  /// Passes nothing on, and goes to where they end.
  CallsFound try_calls() {
    return parse_calls(reader_, shape_, [](DeltaKind, std::string_view) {});
  }

  /// Requires that the reader has not gone back since the last time.
  bool is_in_code() {
    constexpr std::string_view kFence = "```";
    const std::string_view before = reader_.since(0);
    while (searched_bytes_ + kFence.size() <= before.size()) {
      const bool is_fence = before.substr(searched_bytes_).starts_with(kFence);
      fences_ += static_cast<size_t>(is_fence);
      searched_bytes_ += is_fence ? kFence.size() : 1;
    }
    return fences_ % 2 != 0;
  }

  /// At one of the `openers_`. What follows a marker that was only spelt is text like it.
  bool may_start_calls(std::string_view marker) {
    const std::string_view before = reader_.since(0);
    // In a block of code, a call that lacks its opening marker is an example.
    if (is_in_code() && std::ranges::count(dialect_.call_openers(), marker) == 0) return false;
    return std::ranges::count(openers_, marker) != 0 &&
           std::ranges::none_of(openers_, [&](std::string_view opener) {
             return before.substr(0, before.find_last_not_of(kSpaces) + 1).ends_with(opener) &&
                    opener != marker;
           });
  }

  void pass_as_text(size_t start, std::string_view marker, Prose& prose) {
    reader_.go_to(start + marker.size());
    prose(reader_.since(start));
  }

  void read_reasoning() {
    const std::string_view close = trimmed(dialect_.reasoning.close);
    std::vector<std::string_view> markers = openers_;
    markers.insert(markers.begin(), close);
    Prose prose(DeltaKind::kReasoning, reader_, shape_.begun.size(), gate_);
    for (std::string_view marker; !(marker = reader_.pass_until(markers, std::ref(prose))).empty();) {
      if (reader_.skip(close)) return;
      const size_t start = reader_.position();
      const auto ends_answer = [&] {
        return try_calls() >= CallsFound::kUnclosed && !reader_.has_passed(close, start) &&
               reader_.is_at_own_end();
      };
      if (may_start_calls(marker) && reader_.looks_ahead(ends_answer)) {
        parse_calls(reader_, shape_, std::ref(gate_));
        return;
      }
      pass_as_text(start, marker, prose);
    }
    if (!reader_.is_at_own_end()) prose.keep_last_spaces();
  }

  /// At the start of the content, a call may lack its opening marker.
  void read_bare_calls() {
    if (shape_.tools.empty()) return;
    const auto is_marked = [&](std::string_view opener) { return reader_.skip_loosely(opener); };
    const auto lacks_only_opener = [&] {
      return std::ranges::none_of(openers_, is_marked) && try_calls() == CallsFound::kClosed;
    };
    if (dialect_.has_bare_calls() || (!shape_.schema && reader_.looks_ahead(lacks_only_opener)))
      parse_calls(reader_, shape_, std::ref(gate_));
  }

  /// Each is one tag, or empty.
  [[nodiscard]] std::vector<std::string_view> frame() const {
    return {dialect_.content.open, dialect_.content.close, dialect_.end};
  }

  std::vector<std::string_view> markers_in_content() {
    std::vector<std::string_view> markers = frame();
    // A marker within JSON is part of a string.
    if (shape_.schema && reader_.peek() != '<') return markers;
    markers.insert(markers.end(), openers_.begin(), openers_.end());
    if (dialect_.has_channels)
      markers.insert(markers.end(),
                     {first_tag(dialect_.reasoning.open), first_tag(dialect_.reasoning.close)});
    return markers;
  }

  bool read_channel() {
    if (!dialect_.has_channels) return false;
    if (reader_.skip_loosely(dialect_.reasoning.close)) return true;
    if (!skip_open_reasoning()) return false;
    read_reasoning();
    return true;
  }

  void read_content() {
    reader_.skip_loosely(dialect_.content.open);
    if (shape_.schema) reader_.skip_spaces();
    read_bare_calls();
    const std::vector<std::string_view> markers = markers_in_content();
    Prose prose(DeltaKind::kContent, reader_, shape_.begun.size(), gate_);
    for (std::string_view marker; !(marker = reader_.pass_until(markers, std::ref(prose))).empty();) {
      if (std::ranges::count(frame(), marker) != 0 && reader_.skip(marker)) continue;
      if (may_start_calls(marker) && parse_calls(reader_, shape_, std::ref(gate_)) != CallsFound::kNone)
        continue;
      if (!read_channel()) pass_as_text(reader_.position(), marker, prose);
    }
    if (!gate_.has_call) prose.keep_last_spaces();
  }

  Reader reader_;
  const AnswerShape& shape_;
  const Dialect& dialect_;
  Gate gate_;
  std::vector<std::string_view> openers_;
  size_t searched_bytes_ = 0;
  size_t fences_ = 0;  ///< Of blocks of code, in those bytes.
};

}  // namespace

std::optional<EarlyEnd> parse_answer(Reader::Source source, const AnswerShape& shape, DeltaSink sink) {
  try {
    PartParser(source, shape, sink).parse();
    return std::nullopt;
  } catch (const Enough& enough) {
    return EarlyEnd{enough.stop_text};
  }
}

}  // namespace numoe::coordinator
