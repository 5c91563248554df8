#include "backend/rehearsal/modelled_card.h"

namespace numoe::backend {
namespace {

constexpr double kLaunchSeconds = 5e-6;
constexpr double kHostTripSeconds = 15e-6;
constexpr double kShareOfPeakBytes = 0.7;
// Multiply-adds in a cycle of one multiprocessor.
constexpr double kQuantisedRate = 100;
constexpr double kHalfRate = 200;
constexpr double kFloatRate = 32;

double rate_of(const CacheView& cache) {
  return cache.format == kernels::CacheFormat::kF16 || cache.format == kernels::CacheFormat::kQ8 ? kHalfRate
                                                                                                 : kFloatRate;
}

}  // namespace

void ModelledCard::begin_step(const Batch& batch) {
  batch_ = &batch;
  busy_until_ = copying_until_ = 0;
  buffers_ = {};
}

void ModelledCard::launch(size_t bytes, double cycles, size_t kernels) {
  has_open_launch_ = false;
  busy_until_ =
      std::max(busy_until_, now()) + kLaunchSeconds * static_cast<double>(kernels) +
      overlapped(static_cast<double>(bytes) / (kShareOfPeakBytes * speeds_.bytes), cycles / speeds_.cycles);
}

void ModelledCard::pass_over(Rows rows, size_t reads) {
  launch((reads + 1) * bytes_of(rows), 0, has_open_launch_ ? 0 : 1);
  has_open_launch_ = true;
}

void ModelledCard::wait(FunctionRef<void()> meanwhile) {
  const double done = busy_until_ + kHostTripSeconds;
  meanwhile();
  wait_until(done);
}

void ModelledCard::add_matrix(const Matrix& weights, size_t tokens) {
  product_bytes_ += weights.bytes();
  product_cycles_ += static_cast<double>(weights.rows.size() * weights.depth * tokens) /
                     (weights.format->layout != nullptr ? kQuantisedRate : kFloatRate);
}

void ModelledCard::add_product(const Product& product) {
  add_matrix(*product.weights, product.output.count);
  if (product.up != nullptr) add_matrix(*product.up, product.output.count);
  product_kernels_ = std::max<size_t>(product_kernels_, product.up != nullptr ? 2 : 1);
}

void ModelledCard::run_products() {
  launch(std::exchange(product_bytes_, 0), std::exchange(product_cycles_, 0),
         std::exchange(product_kernels_, 0));
}

void ModelledCard::apply_experts(const RoutedFfn& ffn) {
  for (size_t choice = 0; choice < ffn.outputs.count; ++choice) {
    for (const Matrix* matrix : {&ffn.any.gate, &ffn.any.up, &ffn.any.down}) add_matrix(*matrix, 1);
  }
  product_kernels_ = 3;
  run_products();
  pass_over(ffn.outputs);
}

void ModelledCard::route(const Routing& routing) {
  launch(bytes_of(routing.scores));
  routes_.choose(routing, 0);
  balance = rates_;  // What it has learnt was timed by the real clock.
}

void ModelledCard::attend(const Attention& attention) {
  const auto& [keys, values, visibility] = attention.first();
  size_t pairs = 0;
  size_t rows = 0;
  for (const Batch::Token& token : batch_->tokens) pairs += attention.entry_count(token.position);
  for (const Batch::Run& run : batch_->runs)
    rows += attention.entry_count(run.positions.end - 1) * keys.heads;
  launch(rows * (keys.row_bytes + (values.data == keys.data ? 0 : values.row_bytes)),
         static_cast<double>(pairs * attention.heads.size() * (keys.width + attention.value_size)) /
             rate_of(keys),
         2);
}

void ModelledCard::score_positions(const IndexScores& index) {
  launch(index.scored.size() * index.keys.row_bytes,
         static_cast<double>(index.scored.size() * index.asking.size() * index.queries.width) /
             rate_of(index.keys));
}

void ModelledCard::apply_delta_rule(const DeltaRule& rule) {
  // A token decays, reads, updates and reads the state.
  constexpr size_t kPasses = 4;
  const size_t values = rule.heads.size() * rule.key_size * rule.head_values();
  launch(2 * values * sizeof(float) * batch_->runs.size(),
         static_cast<double>(kPasses * values * batch_->unsettled.size()) / kFloatRate, 3);
}

void ModelledCard::stream(size_t buffer, std::span<const RowCopy> pieces, FunctionRef<void()> use) {
  copying_until_ = std::max({copying_until_, buffers_[buffer].used, now()});
  for (const RowCopy& piece : pieces) copying_until_ += static_cast<double>(piece.bytes) / speeds_.link_bytes;
  buffers_[buffer].filled = copying_until_;
  busy_until_ = std::max(busy_until_, copying_until_);
  use();
  buffers_[buffer].used = busy_until_;
}

}  // namespace numoe::backend
