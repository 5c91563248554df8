#pragma once

#include "engine/blocks/block.h"

namespace numoe::engine {

/// How a block, or the output matrix, gets its input from the residual. A token's row of that has one
/// *stream* of the model's width, or several side by side.
class StreamReader {
 public:
  virtual ~StreamReader() = default;

  /// Collective. Each lead has, and gets, the rows of its own tokens.
  virtual void read(const Pass& pass, Rows streams, Rows out) = 0;
};

/// The same, and how the block's result goes back.
class Connection : public StreamReader {
 public:
  /// Collective, after `read`. Threads that wait for the branch prefetch the `upcoming` weights, if any.
  virtual void write(const Pass& pass, const Activations& branch, Rows streams, const Matrix* upcoming) = 0;
};

/// The usual pre-norm residual: x = (x + factor · after(block(before(x)))) · scale.
class PlainConnection final : public Connection {
 public:
  explicit PlainConnection(Norm before, Norm after = {}, float factor = 1, float scale = 1)
      : before_(before), after_(after), factor_(factor), scale_(scale) {}

  void read(const Pass& pass, Rows streams, Rows out) override;
  void write(const Pass& pass, const Activations& branch, Rows streams, const Matrix* upcoming) override;

 private:
  Norm before_;
  Norm after_;
  float factor_;
  float scale_;
};

/// Changes the streams before a layer. It needs all tokens on all leads.
class Prelude {
 public:
  virtual ~Prelude() = default;

  /// Collective.
  virtual void apply(const Pass& pass, Rows streams) = 0;
};

inline Rows stream_of(Rows streams, size_t index, size_t width) {
  return streams.columns(Range{index, index + 1}.scaled(width));
}

/// Normalises each stream by itself. The norm's weights, if any, go on for all of them.
void normalize_streams(const Pass& pass, Norm norm, Rows streams, Rows out);

}  // namespace numoe::engine
