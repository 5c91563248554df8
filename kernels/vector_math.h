#pragma once

// Loops that the compiler vectorises well enough, and that take too little of a step to need more.

#include <cstddef>
#include <span>

#include "kernels/scalar_math.h"

namespace numoe::kernels {

/// out = x / sqrt(mean(x²) + epsilon) ⊙ weight. `out` may be `x`.
void rms_norm(const float* x, std::span<const float> weight, float epsilon, float* out) noexcept;

/// sum += factor · addend.
void add_scaled(std::span<float> sum, const float* addend, float factor) noexcept;

void scale(std::span<float> values, float factor) noexcept;

void softmax(std::span<float> values) noexcept;

[[nodiscard]] bool all_finite(std::span<const float> values) noexcept;

enum class RopePairing {
  kAdjacent,   ///< Pair i is values 2i and 2i + 1.
  kHalfSplit,  ///< Pair i is values i and i + the number of pairs.
};

/// Turns pair i of `head` by rotations[i].
void rotate_pairs(float* head, std::span<const Rotation> rotations, RopePairing pairing) noexcept;

}  // namespace numoe::kernels
