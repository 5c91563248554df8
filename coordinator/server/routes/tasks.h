#pragma once

// From a request to the tasks that answer it.

#include "coordinator/server/exchange.h"
#include "coordinator/server/field.h"
#include "coordinator/server/service.h"

namespace numoe::coordinator {

inline constexpr size_t kMostAlternatives = 100;

/// A task with no prompt yet, and with a request's sampling, length, stop texts and slot.
Task read_task(const Service& service, const Field& body);
/// How many answers to give to each prompt.
size_t read_answer_count(const Field& body);
/// From OpenAI's `response_format`, or llama.cpp's `json_schema`.
std::optional<Json> read_schema(const Field& body);
std::optional<Json> read_format(const Field& format);
/// A string, or a list of strings and token ids.
std::vector<Token> read_tokens(const Tokenizer& tokenizer, const Field& field, EncodeOptions options);

/// Submits each task `copies` times, with successive seeds. Throws a Refusal if a prompt is empty or too
/// long, or the queue is full.
std::vector<Ticket> submit(const Service& service, const std::vector<Task>& tasks, size_t copies = 1);

}  // namespace numoe::coordinator
