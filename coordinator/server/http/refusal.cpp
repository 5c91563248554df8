#include "coordinator/server/http/refusal.h"

namespace numoe::coordinator {
namespace {

const char* type_for(HttpStatus status) {
  switch (status) {
    case kUnauthorized:
      return "authentication_error";
    case kForbidden:
      return "permission_error";
    case kNotFound:
      return "not_found_error";
    case kPayloadTooLarge:
      return "request_too_large";
    case kTooManyRequests:
      return "rate_limit_error";
    case kInternalError:
    case kBadGateway:
      return "server_error";
    case kNotImplemented:
      return "not_supported_error";
    case kUnavailable:
      return "unavailable_error";
    default:
      return "invalid_request_error";
  }
}

}  // namespace

Json error_body(const Refusal& refusal) {
  Json error{{"code", refusal.status}, {"message", refusal.what()}, {"type", type_for(refusal.status)}};
  error.update(refusal.details);
  return {{"type", "error"}, {"error", error}};
}

}  // namespace numoe::coordinator
