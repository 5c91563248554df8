#include "coordinator/chat/answer.h"
#include "coordinator/server/routes/conversations.h"
#include "coordinator/server/routes/figures.h"
#include "coordinator/server/routes/routes.h"
#include "coordinator/server/routes/tasks.h"

namespace numoe::coordinator {
namespace {

Json read_chat_message(const Field& field, bool is_new) {
  const std::string role = read_role(field["role"]);
  Json message{{"role", role}, {"content", read_content(field["content"], "", is_new && role == "user")}};
  if (const Field reasoning = field.any_of({"reasoning_content", "reasoning"}))
    message["reasoning_content"] = reasoning.text();
  for (const char* key : {"name", "tool_call_id"}) {
    if (field[key]) message[key] = field[key].text();
  }
  for (const Field& call : field["tool_calls"].items())
    message["tool_calls"].push_back(
        make_call(call["id"], call["function"]["name"].text(), call["function"]["arguments"]));
  return message;
}

void add_chat_tools(const Field& tools, Conversation& conversation) {
  for (const Field& tool : tools.items()) {
    if (tool["type"].text_or("function") != "function") tool["type"].expected("function");
    // Only checked: templates print a tool as the client wrote it.
    make_tool(read_tool_name(tool["function"]["name"]), tool["function"], "parameters");
    conversation.tools.push_back(tool.json());
  }
}

/// Kimi's clients declare tools as they go, in system messages. One replaces any earlier one of its name.
/// Returns whether the message has nothing else.
bool take_declared_tools(const Field& message, Conversation& conversation) {
  if (message["tools"].json().empty() || read_role(message["role"]) != "system") return false;
  for (const Field& tool : message["tools"].items()) {
    const std::string name = read_tool_name(tool["function"]["name"]);
    std::erase_if(conversation.tools.get_ref<Json::array_t&>(),
                  [&](const Json& known) { return known["function"]["name"] == name; });
  }
  add_chat_tools(message["tools"], conversation);
  return read_content(message["content"], "").empty();
}

Conversation read_chat(const Field& body) {
  if (!body["functions"].json().empty())
    body["functions"].reject("is no longer part of the API; use 'tools'");
  Conversation conversation;
  add_chat_tools(body["tools"], conversation);
  std::vector<Field> messages;
  for (const Field& message : body["messages"].items()) {
    if (!take_declared_tools(message, conversation)) messages.push_back(message);
  }
  for (const Field& message : messages) {
    const bool is_new = is_new_question(conversation.messages, &message == &messages.back());
    conversation.messages.push_back(read_chat_message(message, is_new));
  }
  read_tool_choice(body, conversation.rules);
  conversation.rules.schema = read_schema(body);
  read_effort(body["reasoning_effort"], conversation);
  finish_conversation(body, body["messages"], conversation);
  return conversation;
}

const char* finish_reason(const Answer& answer) {
  if (answer.is_cut()) return "length";
  return answer.call_count() != 0 ? "tool_calls" : "stop";
}

Json call_of(const Part& part) {
  return {
      {"id", part.id}, {"type", "function"}, {"function", {{"name", part.name}, {"arguments", part.text}}}};
}

class ChatReply final : public AnswerListener {
 public:
  ChatReply(const Service& service, HttpTransaction& http, const Field& body)
      : tokenizer_(service.tokenizer),
        http_(http),
        streams_(body["stream"].flag_or(false)),
        includes_usage_(body["stream_options"]["include_usage"].flag_or(false)),
        head_{{"id", random_id("chatcmpl-")},
              {"object", streams_ ? "chat.completion.chunk" : "chat.completion"},
              {"created", std::time(nullptr)},
              {"model", service.settings.model_name}} {}

  void send(const std::vector<Ticket>& tickets, const AnswerShape& shape) {
    has_logprobs_ = tickets[0]->task.alternatives.has_value();
    Json whole = head_;
    size_t generated_tokens = 0;
    for (index_ = 0; index_ < tickets.size(); ++index_) {
      Answer answer;
      pieces_sent_ = 0;
      send_delta({{"role", "assistant"}, {"content", ""}}, answer);
      job_ = &*tickets[index_];
      read_answer(*job_, tokenizer_, shape, *this, answer);
      generated_tokens += answer.outcome.generated_tokens;
      if (streams_) {
        Json last = chunk(Json::object(), answer);
        last["choices"][0]["finish_reason"] = finish_reason(answer);
        last["timings"] = timings_of(answer.outcome);
        http_.send_event("", to_text(last));
      } else {
        whole["choices"].push_back(choice("message", message_of(answer), answer));
        whole["choices"].back()["finish_reason"] = finish_reason(answer);
      }
    }
    Outcome sum = sum_outcomes(tickets, tickets.size());
    sum.generated_tokens = generated_tokens;
    whole.emplace("choices", Json::array());
    whole.update({{"usage", usage_of(sum)}, {"timings", timings_of(sum)}});
    if (!streams_) {
      http_.reply(whole);
      return;
    }
    if (includes_usage_) http_.send_event("", to_text(whole));
    http_.send_event("", "[DONE]");
  }

  void on_open(const Answer& answer) override {
    if (answer.parts.back().kind == Part::Kind::kCall) send_call(call_of(answer.parts.back()), answer);
  }

  void on_text(const Answer& answer, std::string_view text) override {
    const Part::Kind kind = answer.parts.back().kind;
    if (kind == Part::Kind::kCall)
      send_call({{"function", {{"arguments", text}}}}, answer);
    else
      send_delta({{kind == Part::Kind::kContent ? "content" : "reasoning_content", text}}, answer);
  }

  void on_wait() override {
    if (const std::optional<Progress> progress = job_->take_progress(); progress && streams_) {
      Json event = chunk(Json::object(), {});
      event["prompt_progress"] = progress_of(*progress);
      http_.send_event("", to_text(event));
    }
    if (http_.needs_keep_alive()) send_delta(Json::object(), {});
  }

 private:
  static Json message_of(const Answer& answer) {
    Json message = answer.as_message();
    for (const Part& part : answer.parts) {
      if (part.kind == Part::Kind::kCall) message["tool_calls"].push_back(call_of(part));
    }
    if (answer.call_count() != 0 && answer.joined(Part::Kind::kContent).empty()) message["content"] = nullptr;
    return message;
  }

  Json choice(const char* key, Json value, const Answer& answer) {
    Json result{
        {"index", index_}, {key, std::move(value)}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
    if (has_logprobs_ && answer.pieces.size() > pieces_sent_) {
      const auto unsent = std::span(answer.pieces).subspan(std::exchange(pieces_sent_, answer.pieces.size()));
      result["logprobs"] = {{"content", log_probabilities_of(tokenizer_, unsent)}};
    }
    return result;
  }

  Json chunk(Json delta, const Answer& answer) {
    Json result = head_;
    result["choices"].push_back(choice("delta", std::move(delta), answer));
    return result;
  }

  void send_delta(Json delta, const Answer& answer) {
    if (streams_) http_.send_event("", to_text(chunk(std::move(delta), answer)));
  }

  void send_call(Json call, const Answer& answer) {
    call["index"] = answer.call_count() - 1;
    send_delta({{"tool_calls", Json::array({call})}}, answer);
  }

  const Tokenizer& tokenizer_;
  HttpTransaction& http_;
  bool streams_;
  bool includes_usage_;
  Json head_;
  bool has_logprobs_ = false;
  size_t index_ = 0;
  Job* job_ = nullptr;
  size_t pieces_sent_ = 0;
};

}  // namespace

void routes::chat_completions(const Service& service, HttpTransaction& http) {
  const Json json = http.read_json();
  const Field body(json);
  Conversation conversation = read_chat(body);
  Task task = read_task(service, body);
  if (body["logprobs"].flag_or(false))
    body["top_logprobs"].read(task.alternatives.emplace(0), 0, kMostAlternatives);
  const size_t count = read_answer_count(body);
  ChatReply reply(service, http, body);
  const AnswerShape shape = service.chat.prepare(std::move(conversation), service.load.context(), task);
  reply.send(submit(service, http, std::move(task), {count, body["stream"].flag_or(false)}), shape);
}

void routes::apply_template(const Service& service, HttpTransaction& http) {
  const Json json = http.read_json();
  http.reply({{"prompt", service.chat.render(read_chat(Field(json))).text()}});
}

}  // namespace numoe::coordinator
