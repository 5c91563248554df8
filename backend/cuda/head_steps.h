#pragma once

// What a Team does to one head: a norm, RoPE, and a store to the cache. The block's number is the token's.

#include "backend/cuda/places.h"
#include "backend/cuda/team.h"
#include "kernels/formats/cached_row.h"

namespace numoe::backend::cuda {

/// Values beyond the norm's size are only copied.
__device__ inline void normalize(const Norm& norm, const float* in, float* out, size_t size, Team team) {
  if (norm.bias != nullptr) {
    const float mean = team.from_first_warp([&] { return warp_mean(in, norm.size); });
    for (size_t i = team.member; i < size; i += team.size) out[i] = i < norm.size ? in[i] - mean : in[i];
    team.meet();
    in = out;
  }
  const float factor = team.from_first_warp(
      [&] { return norm.size != 0 ? inverse_rms(warp_mean_square(in, norm.size), norm.epsilon) : 1; });
  team.for_columns(size, [&](unsigned first) {
    Columns values = team.read(in, first, size);
    const Columns weights = team.read(norm.weight, first, norm.weight != nullptr ? norm.size : 0);
#pragma unroll
    for (unsigned i = 0; i < kColumnsAtOnce; ++i) {
      if (first + i * team.size >= norm.size) continue;
      values[i] = values[i] * factor * weights[i];
      if (norm.bias != nullptr) values[i] += norm.bias[first + i * team.size];
    }
    team.write(values, 1, out, first, size);
  });
}

__device__ inline void apply_rope(const Rotary& rope, float* head, Team team) {
  const bool is_adjacent = rope.pairing == kernels::RopePairing::kAdjacent;
  for (size_t pair = team.member; pair < rope.pairs; pair += team.size) {
    float* first = head + rope.first + (is_adjacent ? 2 * pair : pair);
    kernels::rotate(*first, first[is_adjacent ? 1 : rope.pairs],
                    rope.rotations[blockIdx.x * rope.pairs + pair]);
  }
}

/// The whole warp calls it, with the values of one block.
__device__ inline void store_q8(float value, kernels::Q8Block& block) {
  int32_t largest_bits = std::bit_cast<int32_t>(value) & INT32_MAX;
  for (int lanes = 1; lanes < int{kWarp}; lanes *= 2)
    largest_bits = std::max(largest_bits, from_partner(largest_bits, lanes));
  const float scale = std::bit_cast<float>(largest_bits) / 127;
  if (threadIdx.x % kWarp == 0) block.scale = kernels::from_float<kernels::F16>(scale);
  block.codes[threadIdx.x % kWarp] = kernels::Q8Block::code_of(value, scale);
}

__device__ inline void store(const CacheView& cache, const float* values, std::byte* row, Team team) {
  using kernels::CacheFormat;
  using kernels::from_float;
  for (size_t i = team.member; i < round_up(cache.width, kWarp); i += team.size) {
    const float value = i < cache.width ? values[i] : 0;
    switch (cache.format) {
      case CacheFormat::kF32:
        reinterpret_cast<float*>(row)[i] = value;
        break;
      case CacheFormat::kF16:
        reinterpret_cast<kernels::F16*>(row)[i] = from_float<kernels::F16>(value);
        break;
      case CacheFormat::kBf16:
        reinterpret_cast<kernels::Bf16*>(row)[i] = from_float<kernels::Bf16>(value);
        break;
      case CacheFormat::kQ8:
        store_q8(value, reinterpret_cast<kernels::Q8Block*>(row)[i / kWarp]);
    }
  }
}

/// As History::keep.
__device__ inline void keep(const History& history, const Place& place, size_t head, Team team) {
  if (!history.needs(*place.run, place.position)) return;
  store(history.earlier, history.at(*place.run, head, place.position),
        place.row(history.earlier, head, place.position), team);
}

}  // namespace numoe::backend::cuda
