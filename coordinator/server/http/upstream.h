#pragma once

#include <memory>
#include <optional>
#include <string>

#include "coordinator/server/http/transaction.h"

namespace numoe::coordinator {

/// One request of a front to a child, and its reply as it arrives.
class Upstream {
 public:
  enum class Progress { kSilent, kMore, kDone, kLost };

  /// Waits for so many `seconds` at most for the child to take the request.
  Upstream(const std::string& socket_name, double seconds);
  Upstream(const Upstream&) = delete;
  Upstream& operator=(const Upstream&) = delete;
  ~Upstream();

  /// False if there is no such child.
  [[nodiscard]] bool send(const std::string& method, const std::string& target, Owner owner,
                          std::string_view body) const;
  /// Throws ClientGone if the `client`'s socket hangs up meanwhile.
  Progress receive(double seconds, int client = -1);
  /// Sends a GET, and receives until the reply is whole, the child is lost, or it is silent for `seconds`.
  Progress get(const std::string& target, double seconds);

  // Once the head has come.
  [[nodiscard]] bool has_head() const;
  [[nodiscard]] HttpStatus status() const;
  [[nodiscard]] bool is_chunked() const;
  [[nodiscard]] std::string content_type() const;
  /// What has come and was not yet taken out of it.
  [[nodiscard]] std::string& body();

 private:
  struct Parser;

  int socket_;
  bool is_connected_;
  std::string input_;
  std::unique_ptr<Parser> parser_;
};

/// The body of a child's reply to a GET, if that comes in time and has the status 200.
std::optional<std::string> fetch_from_child(const std::string& socket_name, const std::string& target,
                                            double seconds);

/// Whether a child hangs up without any reply. One that is dying may take connections for a moment more.
[[nodiscard]] bool has_child_died(const std::string& socket_name, double seconds);

}  // namespace numoe::coordinator
