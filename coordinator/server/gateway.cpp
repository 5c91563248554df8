#include "coordinator/server/gateway.h"

#include <spdlog/spdlog.h>

#include "base/stopwatch.h"
#include "coordinator/server/page/page.h"
#include "coordinator/server/routes/routes.h"

namespace numoe::coordinator {
namespace {

constexpr unsigned kClientLeft = 499;

constexpr std::array kRoutes{
    Route{"/v1/chat/completions", "POST", routes::chat_completions, true},
    Route{"/v1/completions", "POST", routes::completions, true},
    Route{"/v1/responses", "POST", routes::responses, true, "error"},
    Route{"/v1/messages", "POST", routes::messages, true, "error"},
    Route{"/v1/messages/count_tokens", "POST", routes::count_tokens},
    Route{"/models/load", "POST", nullptr},
    Route{"/models/unload", "POST", nullptr},
    Route{"/v1/models", "GET", routes::models},
    Route{"/v1/models/{id}", "GET", routes::model},
    Route{"/completion", "POST", routes::completion, true},
    Route{"/completions", "POST", routes::completion, true},
    Route{"/apply-template", "POST", routes::apply_template},
    Route{"/tokenize", "POST", routes::tokenize},
    Route{"/detokenize", "POST", routes::detokenize},
    Route{"/props", "GET", routes::props},
    Route{"/slots", "GET", routes::slots},
    Route{"/slots/{id}", "POST", routes::slot_action},
    Route{"/stats", "GET", routes::stats},
    Route{"/health", "GET", nullptr},
    Route{"/metrics", "GET", nullptr},
    // The gateway answers these itself.
    Route{"/", "GET", nullptr},
    Route{"/page/{id}", "GET", nullptr},
    Route{"/markdown", "POST", nullptr},
};

const Route* find_route(std::string_view path) {
  const auto bare = [](std::string_view whole) { return whole.substr(whole.starts_with("/v1/") ? 3 : 0); };
  const auto* found = std::ranges::find(kRoutes, path, &Route::path);
  if (found != kRoutes.end()) return found;
  found = std::ranges::find_if(kRoutes, [&](const Route& route) {
    const std::string_view own = bare(route.path);
    return own.ends_with("{id}") ? bare(path).starts_with(own.substr(0, own.find('{'))) : bare(path) == own;
  });
  return found == kRoutes.end() ? nullptr : found;
}

/// Requires that an exception is being handled.
Refusal refusal_for_exception() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const PromptTooLong& error) {
    Refusal refusal(kBadRequest, "{}", error.what());
    refusal.details = {
        {"type", "exceed_context_size_error"}, {"n_prompt_tokens", error.tokens}, {"n_ctx", error.context}};
    return refusal;
  } catch (const OwnFault& error) {
    return {kInternalError, "{}", error.what()};
  } catch (const Error& error) {
    return {kBadRequest, "{}", error.what()};
  } catch (const std::bad_alloc&) {
    return {kUnavailable, "the server ran out of memory for this request; try again, or send less"};
  } catch (const std::exception& error) {
    spdlog::error("a request failed: {}", error.what());
    return {kInternalError, "the server failed: {}; try again, and report it if it does so again",
            error.what()};
  }
}

}  // namespace

Gateway::Gateway(const Address& address, Access access, Handler handler)
    : access_(std::move(access)),
      handler_(std::move(handler)),
      listener_(address, [this](HttpTransaction& http) { handle(http); }) {}

void Gateway::wait_for_requests() const {
  constexpr double kMostSeconds = 0.25;
  for (const Stopwatch clock; open_requests_ != 0 && clock.seconds() < kMostSeconds;)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

void Gateway::report(Figures& figures) const {
  // The front counts them.
  if (access_.is_behind_front) return;
  const std::scoped_lock lock(mutex_);
  for (const auto& [kind, count] : requests_) {
    const auto& [model, route, status] = kind;
    figures.labels = fmt::format(R"({}route="{}",status="{}")",
                                 model.empty() ? "" : label("model", model) + ',', route, status);
    figures.count("numoe_requests_total", "Requests that have ended; 499 is a client that left", count);
  }
}

void Gateway::handle(HttpTransaction& http) {
  try {
    http.read_head();
  } catch (const Refusal& refusal) {
    http.refuse(refusal);
    return;
  }
  const Route* route = find_route(http.path());
  const auto count = [&](unsigned status) {
    const std::scoped_lock lock(mutex_);
    ++requests_[{http.model, route != nullptr ? route->path : "other", status}];
    --open_requests_;
  };
  ++open_requests_;
  try {
    answer(http, route);
    http.end_stream();
  } catch (const std::exception&) {
    count(kClientLeft);
    throw;
  }
  count(http.status());
}

void Gateway::answer(HttpTransaction& http, const Route* route) {
  try {
    dispatch(http, route);
  } catch (const ClientGone&) {
    if (http.number != 0) spdlog::info("request {}: the client left", http.number);
    throw;
  } catch (const std::exception&) {
    const Refusal refusal = refusal_for_exception();
    if (route != nullptr && route->method == "POST")
      spdlog::info("{} {}: {:.2000}", route->path, static_cast<unsigned>(refusal.status),
                   json_escaped(refusal.what()));
    http.refuse(refusal, route != nullptr ? route->error_event : "");
  }
}

void Gateway::dispatch(HttpTransaction& http, const Route* route) {
  access_.check_site(http, listener_.is_on_loopback());
  const std::string method = http.method() == "HEAD" ? "GET" : http.method();
  if (method == "OPTIONS") return http.reply(kNoContent, "text/plain", "");
  if (route == nullptr) throw Refusal(kNotFound, "there is no such route; chat is at /v1/chat/completions");
  const bool is_page = route->path == "/" || route->path == "/page/{id}";
  if (!is_page && route->path != "/health") http.owner = access_.check_key(http);
  if (method != route->method) {
    http.set_header("Allow", route->method);
    throw Refusal(kMethodNotAllowed, "{} does not take this method; use {}", route->path, route->method);
  }
  if (is_page)
    serve_page(http);
  else if (route->path == "/markdown")
    serve_markdown(http);
  else
    handler_(*route, http);
}

}  // namespace numoe::coordinator
