#pragma once

// Loops that the compiler vectorises well enough, and that take too little of a step to need more.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/scalar_math.h"

namespace numoe::kernels {

[[nodiscard]] float dot(std::span<const float> a, const float* b) noexcept;
[[nodiscard]] float sum(std::span<const float> values) noexcept;
[[nodiscard]] float largest(std::span<const float> values) noexcept;
/// NaN if any value is.
[[nodiscard]] float largest_magnitude(std::span<const float> values) noexcept;
[[nodiscard]] bool all_finite(std::span<const float> values) noexcept;

/// out = x / sqrt(mean(x²) + epsilon) ⊙ weight. No weight is all ones. `out` may be `x`.
void rms_norm(std::span<const float> x, std::span<const float> weight, float epsilon, float* out) noexcept;

/// sum += factor · addend.
void add_scaled(std::span<float> sum, const float* addend, float factor) noexcept;
/// sum += factor · max(addend, 0).
void add_rectified(std::span<float> sum, const float* addend, float factor) noexcept;
/// sum += a ⊙ b.
void add_product(std::span<float> sum, const float* a, const float* b) noexcept;
/// out = a ⊙ b.
void multiply(std::span<float> out, const float* a, const float* b) noexcept;

void scale(std::span<float> values, float factor) noexcept;
void shift(std::span<float> values, float offset) noexcept;

/// Fills `chosen` with the indices of the largest scores, ascending. Ties go to the lowest index.
/// Requires at least as many scores as that, and overwrites them.
void choose_largest(std::span<float> scores, std::span<uint32_t> chosen) noexcept;

enum class RopePairing {
  kAdjacent,   ///< Pair i is values 2i and 2i + 1.
  kHalfSplit,  ///< Pair i is values i and i + the number of pairs.
};

/// Turns pair i of `head` by rotations[i].
void rotate_pairs(float* head, std::span<const Rotation> rotations, RopePairing pairing) noexcept;

}  // namespace numoe::kernels
