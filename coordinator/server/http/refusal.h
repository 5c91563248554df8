#pragma once

#include "base/error.h"
#include "coordinator/json.h"

namespace numoe::coordinator {

enum HttpStatus : unsigned {
  kOk = 200,
  kNoContent = 204,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kPayloadTooLarge = 413,
  kTooManyRequests = 429,
  kHeaderTooLarge = 431,
  kInternalError = 500,
  kNotImplemented = 501,
  kBadGateway = 502,
  kUnavailable = 503,
};

/// An Error with its own status. Any other that a request causes is a 400.
class Refusal : public Error {
 public:
  template <typename... Args>
  Refusal(HttpStatus http_status, fmt::format_string<Args...> format, Args&&... args)
      : Error(format, std::forward<Args>(args)...), status(http_status) {}

  HttpStatus status;
  Json details = Json::object();  ///< Join the members of the reply's error.
};

/// The body for an error, which OpenAI's, Anthropic's and llama.cpp's clients all understand.
Json error_body(const Refusal& refusal);

}  // namespace numoe::coordinator
