#include "coordinator/chat/answer.h"

namespace numoe::coordinator {

std::string Answer::joined(Part::Kind kind) const {
  std::string text;
  for (const Part& part : parts) text += part.kind == kind ? part.text : "";
  return text;
}

size_t Answer::call_count() const {
  return static_cast<size_t>(std::ranges::count(parts, Part::Kind::kCall, &Part::kind));
}

Json Answer::as_message() const {
  Json message{{"role", "assistant"}, {"content", joined(Part::Kind::kContent)}};
  if (const std::string reasoning = joined(Part::Kind::kReasoning); !reasoning.empty())
    message["reasoning_content"] = reasoning;
  return message;
}

void read_answer(Job& job, const AnswerShape& shape, AnswerListener& listener, Answer& answer) {
  const auto read_token = [&](std::string& text) {
    std::optional<Piece> piece = job.next([&] { listener.on_wait(); });
    if (!piece) return false;
    text += piece->text;
    answer.pieces.push_back(std::move(*piece));
    return true;
  };
  const auto open = [&](Part part) {
    if (!answer.parts.empty()) listener.on_close(answer);
    answer.parts.push_back(std::move(part));
    listener.on_open(answer);
  };
  parse_answer(read_token, shape, [&](DeltaKind kind, std::string_view text) {
    if (kind == DeltaKind::kCall) {
      open({Part::Kind::kCall, "", std::string(text), random_id("call_")});
      return;
    }
    const Part::Kind prose = kind == DeltaKind::kReasoning ? Part::Kind::kReasoning : Part::Kind::kContent;
    if (kind != DeltaKind::kArguments && (answer.parts.empty() || answer.parts.back().kind != prose))
      open({prose});
    answer.parts.back().text += text;
    listener.on_text(answer, text);
  });
  answer.outcome = job.outcome();
  if (!answer.parts.empty()) listener.on_close(answer);
}

std::string random_id(std::string_view prefix) {
  constexpr std::string_view kSymbols = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::random_device random;
  std::string id(prefix);
  std::generate_n(std::back_inserter(id), 24, [&] { return kSymbols[random() % kSymbols.size()]; });
  return id;
}

}  // namespace numoe::coordinator
