#include "engine/blocks/connection.h"

namespace numoe::engine {

void PlainConnection::read(const Pass& pass, Rows streams, Rows out) {
  pass.for_own_tokens(streams.count,
                      [&](Range own) { pass.normalize(before_, streams.slice(own), out.slice(own)); });
}

void PlainConnection::write(const Pass& pass, const Activations& branch, Rows streams,
                            const Matrix* upcoming) {
  if (pass.device == Device::kCpu && after_.size == 0 && scale_ == 1 && pass.exchanges.is_in_flight(branch))
    return pass.exchanges.collect_onto(branch, streams, factor_, upcoming);
  pass.exchanges.collect(branch, upcoming);
  pass.for_own_tokens(streams.count, [&](Range own) {
    pass.backend.accumulate({streams.slice(own), branch.rows().slice(own), after_, factor_, scale_});
  });
}

void normalize_streams(const Pass& pass, Norm norm, Rows streams, Rows out) {
  for (size_t index = 0; index < streams.width / norm.size; ++index) {
    pass.normalize(norm, stream_of(streams, index, norm.size), stream_of(out, index, norm.size));
    if (norm.weight != nullptr) norm.weight += norm.size;
  }
}

}  // namespace numoe::engine
