#pragma once

#include "coordinator/server/exchange.h"
#include "coordinator/server/service.h"

namespace numoe::coordinator::routes {

// OpenAI's.
void chat_completions(const Service& service, Exchange& exchange);
void completions(const Service& service, Exchange& exchange);
void responses(const Service& service, Exchange& exchange);
void models(const Service& service, Exchange& exchange);
void model(const Service& service, Exchange& exchange);

// Anthropic's.
void messages(const Service& service, Exchange& exchange);
void count_tokens(const Service& service, Exchange& exchange);

// llama.cpp's.
void completion(const Service& service, Exchange& exchange);
void apply_template(const Service& service, Exchange& exchange);
void tokenize(const Service& service, Exchange& exchange);
void detokenize(const Service& service, Exchange& exchange);
void props(const Service& service, Exchange& exchange);
void slots(const Service& service, Exchange& exchange);
void slot_action(const Service& service, Exchange& exchange);

/// What the page shows.
void stats(const Service& service, Exchange& exchange);

}  // namespace numoe::coordinator::routes
