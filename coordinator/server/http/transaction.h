#pragma once

#include <cstddef>
#include <memory>

#include "base/stopwatch.h"
#include "base/units.h"
#include "coordinator/ids.h"
#include "coordinator/server/http/refusal.h"

namespace numoe::coordinator {

/// The memory that a request may take while it is read and prepared. All claims together must fit into what
/// is free, since Linux answers a lack of memory by killing the process.
class MemoryClaim {
 public:
  MemoryClaim() = default;
  MemoryClaim(const MemoryClaim&) = delete;
  MemoryClaim& operator=(const MemoryClaim&) = delete;
  ~MemoryClaim() { release(); }

  /// Throws a Refusal if there is no room.
  void grow_to(size_t bytes);
  /// What the request still holds then counts only as memory that is not free.
  void release();

 private:
  size_t bytes_ = 0;
};

inline constexpr size_t kMostBodyBytes = 32 * kMiB;

/// Of %XX, as in a URL.
std::string percent_decoded(std::string_view text);

/// Ends the handling of a request that nobody waits for.
struct ClientGone : std::exception {};

/// One HTTP request on a connection, and its reply. Anything that reads or writes may throw ClientGone.
class HttpTransaction {
 public:
  /// `input` has what was received and not yet parsed, and keeps it for the connection's next request.
  HttpTransaction(int socket, std::string& input);
  HttpTransaction(const HttpTransaction&) = delete;
  HttpTransaction& operator=(const HttpTransaction&) = delete;
  ~HttpTransaction();

  /// Throws a Refusal for one that is malformed or too large.
  void read_head();
  [[nodiscard]] std::string method() const;
  [[nodiscard]] std::string path() const;
  /// The path and the query.
  [[nodiscard]] std::string target() const;
  /// Requires that it is not read yet.
  [[nodiscard]] bool has_body() const;
  // Empty if there is none.
  [[nodiscard]] std::string query(std::string_view name) const;
  [[nodiscard]] std::string header(std::string_view name) const;
  /// Only now is the client asked for it. Throws a Refusal unless it is a JSON object within the limits,
  /// and there is memory to work on it. Any `text` gets it as it came.
  Json read_json(std::string* text = nullptr);
  /// The request is now as large as it gets.
  void end_preparing() { memory_.release(); }

  void set_header(std::string_view name, std::string_view value);
  void reply(HttpStatus status, std::string_view content_type, std::string_view body);
  void reply(const Json& body) { reply(kOk, kJsonType, to_text(body)); }
  /// For JSON that may be too long to hold: it goes out as it grows.
  void add_to_reply(std::string_view text);
  void end_reply();
  /// As the reply, or as the last event if a stream has begun.
  void refuse(const Refusal& refusal, std::string_view event_name = "");

  /// The first begins a reply of unknown length.
  void send_chunk(std::string_view content_type, std::string_view bytes);
  /// The first begins a stream of server-sent events.
  void send_event(std::string_view name, std::string_view data);
  /// Throws ClientGone if the client has hung up. True if a stream has been silent for long enough that some
  /// client might.
  [[nodiscard]] bool needs_keep_alive() const;
  /// For a stream with no event to send yet: after a long silence, sends a comment. Throws as that does.
  void hold_stream_open();

  /// 0 before a reply.
  [[nodiscard]] unsigned status() const;
  /// Does nothing if no stream has begun.
  void end_stream();
  /// Whether the connection can carry another request after the reply.
  [[nodiscard]] bool keeps_connection() const;

  /// Only for watching it.
  [[nodiscard]] int socket() const { return socket_; }

  std::string model;  ///< The name of the one that a front has chosen.
  Owner owner = Owner::kEveryone;
  uint64_t number = 0;  ///< In the log, once the request is queued.

 private:
  struct Messages;
  static constexpr std::string_view kJsonType = "application/json; charset=utf-8";

  void parse_until(bool whole);
  void send(std::string_view bytes);
  void send_head(HttpStatus status, std::string_view content_type, std::string_view start_of_body);
  [[nodiscard]] std::string framed(std::string_view bytes) const;

  int socket_;
  std::string& input_;
  std::unique_ptr<Messages> messages_;
  bool has_replied_ = false;
  bool is_streaming_ = false;
  std::string unsent_reply_;
  Stopwatch silence_;
  MemoryClaim memory_;
};

}  // namespace numoe::coordinator
