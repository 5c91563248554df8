#pragma once

#include <string>

#include "engine/blocks/connection.h"

namespace numoe::engine {

/// Attention over residuals. The first stream is the usual residual x, and the others are a *bank* of what it
/// was at earlier layers. The block reads their mean, weighted by a softmax, and its result is added to x.
class BankConnection final : public Connection {
 public:
  /// The bank has `banked` entries so far. If it `deposits`, x then becomes the next, and starts again from
  /// 0.
  BankConnection(const Weights& weights, const std::string& query_name, Norm norm, size_t banked,
                 bool deposits = false);

  void read(const Pass& pass, Rows streams, Rows out) override;
  void write(const Pass& pass, const Activations& branch, Rows streams, const Matrix* upcoming) override {
    PlainConnection(norm_).write(pass, branch, stream_of(streams, 0, norm_.size), upcoming);
  }

 private:
  Norm norm_;
  const float* query_;
  Rows weights_;
  bool deposits_;
};

}  // namespace numoe::engine
