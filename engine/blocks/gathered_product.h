#pragma once

#include <string>
#include <vector>

#include "engine/blocks/block.h"

namespace numoe::engine {

/// A matrix that is sliced over the leads, and whose result they all need. Its product and its transfer are
/// apart, so that several such matrices can share one job and one exchange.
class GatheredProduct {
 public:
  GatheredProduct(const Weights& weights, const std::string& name, size_t depth, size_t rows,
                  size_t rows_per_token = 1)
      : rows_(weights.plan().rows_over_leads(rows)),
        whole_(weights.plan().whole_on_leads(rows)),
        matrix_(weights.matrix({name, depth, rows}, rows_)),
        result_(weights.workspace().rows(name, rows, rows_per_token)) {}

  [[nodiscard]] const Matrix& matrix() const { return matrix_; }
  [[nodiscard]] Product product(Rows input) const { return {&matrix_, input, result(input.count)}; }
  [[nodiscard]] comm::Transfer transfer(size_t tokens) const {
    return result(tokens).by_columns(rows_, whole_);
  }
  [[nodiscard]] Rows result(size_t tokens) const { return result_.first(tokens); }
  [[nodiscard]] Rows room() const { return result_; }

  /// For when there is nothing to share them with.
  [[nodiscard]] Rows apply(const Pass& pass, Rows input) const {
    pass.backend.multiply({product(input)});
    pass.exchange({transfer(input.count)});
    return result(input.count);
  }

 private:
  Shares rows_;
  Shares whole_;
  Matrix matrix_;
  Rows result_;
};

/// The GatheredProducts of a block's input, which must outlive it. They share a job and an exchange.
class Projections {
 public:
  void add(const GatheredProduct& product) { all_.push_back(&product); }

  /// Of the input, which matrices of the other `formats` read in the same job.
  [[nodiscard]] Readers readers(Range ranks, std::vector<const kernels::WeightFormat*> formats) const {
    for (const GatheredProduct* product : all_) formats.push_back(product->matrix().format);
    return Readers::of(ranks, formats);
  }

  /// Runs them with the products that were added to the back end.
  void multiply(const Pass& pass, Rows input) const {
    for (const GatheredProduct* product : all_) pass.backend.add(product->product(input));
    pass.backend.multiply();
  }
  /// Collective. In decode, idle threads prefetch the `upcoming` weights meanwhile.
  void exchange(const Pass& pass, size_t tokens, std::initializer_list<comm::Transfer> others,
                const Matrix* upcoming = nullptr) {
    transfers_ = others;
    for (const GatheredProduct* product : all_) transfers_.push_back(product->transfer(tokens));
    pass.exchanges.exchange(transfers_, tokens <= backend::kFetchCost ? upcoming : nullptr);
  }

 private:
  std::vector<const GatheredProduct*> all_;
  std::vector<comm::Transfer> transfers_;
};

}  // namespace numoe::engine
