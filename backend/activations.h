#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/workspace.h"
#include "comm/resharding.h"

namespace numoe::backend {

/// How some ranks divide the work on each token by itself, such as a norm. In a small step each does it all,
/// which is cheaper than an exchange. In a large one each takes a share of the tokens: sequence parallelism.
comm::Split split_of_tokens(Range ranks, size_t tokens);

/// Who needs a table, and in which form.
struct Readers {
  Range ranks;
  /// If set, they only multiply it with weights that round their inputs as these do, so it may travel
  /// rounded.
  const kernels::WeightFormat* rounding = nullptr;
  bool divide_tokens = false;  ///< Each needs only its rows by `split_of_tokens`.

  /// Ranks that multiply the table with weights of these types, in one job. Nulls are ignored.
  static Readers of(Range ranks, const std::vector<const kernels::WeightFormat*>& formats);
  static Readers of_tokens(Range ranks) { return {ranks, nullptr, true}; }
};

/// A table of activations with its split and its encoding: which rank computes which part of it, who needs
/// it, and whether it travels as f32 or rounded. Every rank has room for all of it. The host's back end posts
/// and collects it.
class Activations {
 public:
  /// One that never travels.
  explicit Activations(Rows room = {}) : room_(room) {}
  /// Each rank computes some columns of every row. Tables with one `name` share a channel, so only one of
  /// them may be in flight.
  static Activations by_column(Workspace& host, const std::string& name, Rows room,
                               std::vector<Range> columns, Readers readers);
  /// The `writers` compute its rows by `split_of_tokens`.
  static Activations by_token(Workspace& host, const std::string& name, Rows room, Range writers,
                              Readers readers = {});

  Rows resize(size_t rows) {
    count_ = rows;
    return this->rows();
  }
  [[nodiscard]] size_t count() const { return count_; }
  [[nodiscard]] Rows rows() const { return room_.first(count_); }
  /// Only for a table by token, which blocks take turns to read.
  void set_readers(const Readers& readers) { readers_ = readers; }
  [[nodiscard]] const Readers& readers() const { return readers_; }
  [[nodiscard]] size_t channel() const { return channel_; }

  /// Whether any reader lacks some of it.
  [[nodiscard]] bool must_travel() const;
  /// A block of rounded values needs one owner. If shares cut through blocks, a large table is worth an
  /// exchange that gives each block one. A small one travels as f32.
  [[nodiscard]] std::optional<comm::Transfer> realignment() const;
  /// Requires that it must travel. It comes after any realignment.
  [[nodiscard]] comm::Resharding resharding() const;

 private:
  [[nodiscard]] bool travels_rounded() const;

  Rows room_;
  size_t count_ = 0;
  size_t channel_ = 0;
  Range writers_;
  std::vector<Range> columns_;        ///< Empty if it is by token.
  std::vector<Range> block_columns_;  ///< The nearest shares of whole blocks.
  Readers readers_;
};

}  // namespace numoe::backend
