#include "engine/blocks/residual/bank_connection.h"

namespace numoe::engine {

BankConnection::BankConnection(const Weights& weights, const std::string& query_name, Norm norm,
                               size_t banked, bool deposits)
    : norm_(norm),
      query_(weights.vector(query_name, norm.size).data()),
      weights_(weights.workspace().rows("streams.weights", 1 + banked)),
      deposits_(deposits) {}

void BankConnection::read(const Pass& pass, Rows streams, Rows out) {
  pass.for_own_tokens(streams.count, [&](Range own) {
    const Rows filled = streams.slice(own).columns({0, weights_.width * norm_.size});
    pass.backend.weigh_by_softmax({filled, query_, norm_.epsilon, weights_.slice(own)});
    pass.backend.mix_streams({filled, weights_.slice(own), out.slice(own)});
    pass.normalize(norm_, out.slice(own), out.slice(own));
    if (!deposits_) return;
    const Rows x = stream_of(filled, 0, norm_.size);
    pass.backend.copy(x, stream_of(streams.slice(own), weights_.width, norm_.size));
    pass.backend.accumulate({.sum = x, .addend = x, .factor = -1});
  });
}

}  // namespace numoe::engine
