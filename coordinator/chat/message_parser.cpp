#include "coordinator/chat/message_parser.h"

#include <array>
#include <functional>

namespace numoe::coordinator {
namespace {

constexpr std::string_view kChannelTag = "<|channel|>";
constexpr std::string_view kRecipientKey = "to=";
constexpr std::array<std::string_view, 1> kEndOfHeader{"<|message|>"};
/// Models sometimes leave out the first, and go straight to the next header.
constexpr std::array<std::string_view, 3> kEndsOfMessage{"<|end|>", "<|start|>", kChannelTag};

/// The word after the key, or "".
std::string_view word_after(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  if (at == std::string_view::npos) return "";
  header = trimmed(header.substr(at + key.size()));
  return header.substr(0, header.find_first_of(kEndsOfToolNames));
}

class MessageParser {
 public:
  MessageParser(Reader& reader, const AnswerShape& shape, Gate& gate)
      : reader_(reader), shape_(shape), gate_(gate) {}

  void parse() {
    if (shape_.start == AnswerShape::Start::kInReasoning) read_text(DeltaKind::kReasoning);
    while (reader_.peek()) {
      const std::string header = read_header();
      const std::string tool = tool_of(header);
      const CallsFound call =
          tool.empty() ? CallsFound::kNone : parse_arguments(reader_, shape_, tool, std::ref(gate_));
      if (call == CallsFound::kNone) {
        read_text(word_after(header, kChannelTag) == "analysis" ? DeltaKind::kReasoning
                                                                : DeltaKind::kContent);
      } else {
        // What follows malformed arguments is still part of them.
        reader_.pass_until(kEndsOfMessage, [&](std::string_view rest) {
          if (call == CallsFound::kBroken) gate_(DeltaKind::kArguments, rest);
        });
        reader_.skip(kEndsOfMessage[0]);
      }
    }
  }

 private:
  /// Empty if the model wrote none. Of one that it never ends, only the first tag counts.
  std::string read_header() {
    const auto skip_start = [&] {
      return reader_.skip_loosely(kEndsOfMessage[1]) || reader_.skip_loosely(kChannelTag) ||
             reader_.skip_loosely(kRecipientKey);
    };
    if (!reader_.looks_ahead(skip_start)) return "";
    std::string header;
    const bool is_header = reader_.tries([&] {
      reader_.pass_until(kEndOfHeader, [&](std::string_view text) { header += text; });
      return reader_.skip(kEndOfHeader[0]) || !reader_.is_at_own_end();
    });
    if (is_header) return header;
    skip_start();
    return "";
  }

  [[nodiscard]] std::string tool_of(std::string_view header) const {
    const std::string_view prefix = shape_.dialect->before_name;
    const std::string_view recipient = word_after(header, kRecipientKey);
    if (recipient.starts_with(prefix) && !shape_.tools.empty())
      return std::string(recipient.substr(prefix.size()));
    return std::string(shape_.find_tool(recipient) != nullptr ? recipient : "");
  }

  void read_text(DeltaKind kind) {
    bool& has_text = kind == DeltaKind::kReasoning ? has_reasoning_ : has_content_;
    bool needs_gap = has_text;
    Prose prose(kind, reader_, shape_.begun.size(), gate_);
    const std::string_view end = reader_.pass_until(kEndsOfMessage, [&](std::string_view text) {
      const bool is_visible = !trimmed(text).empty();
      if (is_visible && std::exchange(needs_gap, false) && reader_.position_of(text) >= shape_.begun.size())
        gate_(kind, "\n\n");
      has_text = has_text || is_visible;
      prose(text);
    });
    if (end.empty() && (kind == DeltaKind::kContent || !reader_.is_at_own_end())) prose.keep_last_spaces();
    reader_.skip(kEndsOfMessage[0]);
  }

  Reader& reader_;
  const AnswerShape& shape_;
  Gate& gate_;
  bool has_reasoning_ = false;
  bool has_content_ = false;
};

}  // namespace

void parse_messages(Reader& reader, const AnswerShape& shape, Gate& gate) {
  MessageParser(reader, shape, gate).parse();
}

}  // namespace numoe::coordinator
