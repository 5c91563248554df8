// Operations in which a token also reads the few before it.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

using PooledRow = std::array<float, kernels::kMostCachedWidth>;

/// The weighted mean of the group that ends with this token.
void pool_group(const kernels::KernelSet& kernels, const Pooling& pooling, const Batch::Token& last,
                std::span<float> out) {
  const Range members = pooling.members(last.position);
  const auto half_of = [&](size_t position) { return pooling.first_column(last.position, position); };
  PooledRow room;
  const std::span<float> gates(room.data(), out.size());
  const auto find_gates = [&](size_t position) {
    std::ranges::fill(gates, 0.0F);
    if (pooling.gates.rows.width == 0) return;
    kernels.rows.add_scaled(gates, pooling.gates.at(*last.run, 0, position) + half_of(position), 1);
    kernels.rows.add_scaled(gates, pooling.biases_of(position) + half_of(position), 1);
  };

  PooledRow largest;
  largest.fill(-INFINITY);
  for (size_t position = members.begin; position < members.end; ++position) {
    find_gates(position);
    for (size_t i = 0; i < out.size(); ++i) largest[i] = std::max(largest[i], gates[i]);
  }
  PooledRow totals{};
  std::ranges::fill(out, 0.0F);
  for (size_t position = members.begin; position < members.end; ++position) {
    find_gates(position);
    kernels.rows.add_scaled(gates, largest.data(), -1);
    kernels.activate(kernels::Activation::kExp, gates, nullptr);
    kernels.rows.add_scaled({totals.data(), out.size()}, gates.data(), 1);
    kernels.rows.add_product(out, gates.data(),
                             pooling.values.at(*last.run, 0, position) + half_of(position));
  }
  for (size_t i = 0; i < out.size(); ++i) out[i] /= totals[i];
}

}  // namespace

void CpuBackend::keep(std::initializer_list<const History*> histories) const {
  // A long run keeps only its last rows.
  const size_t tokens = batch_->tokens.size();
  const History& first = **histories.begin();
  const size_t kept =
      first.earlier.is_ring() ? std::min(tokens, batch_->runs.size() * first.earlier.ring_rows) : tokens;
  threads_.for_each(tokens, histories.size() * first.rows.width * kept / tokens, [&](size_t token) {
    for (const History* history : histories) {
      if (history->rows.width != 0)
        history->keep(*batch_->tokens[token].run, 0, batch_->tokens[token].position);
    }
  });
}

void CpuBackend::pool_rows(const Pooling& pooling) {
  constexpr size_t kPasses = 6;
  threads_.for_each(batch_->tokens.size(), kPasses * pooling.values.rows.width, [&](size_t token) {
    const Batch::Token& last = batch_->tokens[token];
    if ((last.position + 1) % pooling.pooled.ratio != 0) return;
    PooledRow room;
    const std::span<float> row(room.data(), pooling.pooled.width);
    pool_group(kernels_, pooling, last, row);
    if (const Norm& norm = pooling.norm; norm.size != 0)
      kernels_.rows.rms_norm(row, {norm.weight, norm.size}, norm.epsilon, row.data());
    if (const Rotary& rope = pooling.rope; rope.pairs != 0)
      kernels_.rows.rotate_pairs(&row[rope.first], {rope.rotations + token * rope.pairs, rope.pairs},
                                 rope.pairing);
    pooling.pooled.store(last.run->sequence, 0, last.position / pooling.pooled.ratio, row.data());
  });
  keep({&pooling.values, &pooling.gates});
}

void CpuBackend::convolve(const Convolution& convolution) {
  for_each_part(convolution.out, convolution.taps_at(SIZE_MAX) + 1, [&](size_t token, Range columns) {
    const auto [id, position, run] = batch_->tokens[token];
    const std::span<float> out = convolution.out.columns(columns)[token];
    std::ranges::fill(out, 0.0F);
    for (size_t age = 0; age < convolution.taps_at(position); ++age) {
      kernels_.rows.add_product(
          out, convolution.tap(age) + columns.begin,
          convolution.input.at(*run, 0, position - age * convolution.dilation) + columns.begin);
    }
    kernels_.activate(kernels::Activation::kSilu, out, nullptr);
  });
  keep({&convolution.input});
}

void CpuBackend::hash_ngrams(const NgramHash& hash) {
  constexpr size_t kValuesPerDivision = 32;
  const std::span<const Batch::Token> tokens = batch_->tokens;
  for (size_t token = 0; token < tokens.size(); ++token)
    hash.ids.rows[token][0] = static_cast<float>(tokens[token].id);
  const size_t heads_each = hash.heads.size() / (hash.multipliers.size() - 1);
  threads_.for_each(tokens.size(), hash.heads.size() * kValuesPerDivision, [&](size_t token) {
    const auto [id, position, run] = tokens[token];
    uint64_t mixed = id * static_cast<uint64_t>(hash.multipliers[0]);
    bool is_past_boundary = false;
    for (size_t age = 1; age < hash.multipliers.size(); ++age) {
      // A damaged snapshot may hold any float.
      const auto earlier = is_past_boundary || age > position
                               ? hash.boundary
                               : static_cast<uint64_t>(std::lrint(*hash.ids.at(*run, 0, position - age)));
      is_past_boundary = earlier == hash.boundary;
      mixed ^= earlier * static_cast<uint64_t>(hash.multipliers[age]);
      for (size_t head = (age - 1) * heads_each; head < age * heads_each; ++head)
        hash.rows[token * hash.heads.size() + head] =
            static_cast<uint32_t>(hash.heads[head].begin + mixed % hash.heads[head].size());
    }
  });
  keep({&hash.ids});
}

}  // namespace numoe::backend
