#include "engine/blocks/replicated_matrix.h"

namespace numoe::engine {

ReplicatedMatrix::ReplicatedMatrix(const Weights& weights, const MatrixSource& source, size_t rows,
                                   float factor)
    : whole_(weights.matrix(source, weights.plan().whole_on_leads(rows))) {
  whole_.scale *= factor;
  const Plan& plan = weights.plan();
  for (const Range host : plan.hosts) {
    if (host.overlap(plan.leads()).empty()) continue;
    hosts_.push_back({plan.rows_over_leads_on(host, rows), plan.whole_on_leads_on(host, rows)});
    if (host.contains(weights.rank())) own_rows_ = whole_.slice(weights.own(hosts_.back().rows));
  }
  transfers_.resize(hosts_.size());
}

void ReplicatedMatrix::multiply(const Pass& pass, bool is_divided, Rows input, Rows out,
                                const uint32_t* picks) {
  if (is_divided)
    return pass.backend.multiply({{.weights = &whole_, .input = input, .output = out, .picks = picks}});
  pass.backend.multiply({{&own_rows_, input, out}});
  std::ranges::transform(hosts_, transfers_.begin(),
                         [&](const Sharers& host) { return out.by_columns(host.rows, host.all_rows); });
  pass.exchange(transfers_);
}

}  // namespace numoe::engine
