#pragma once

// Loops that take too little of a step to need more than any CPU's instructions.

#include <cstddef>
#include <cstdint>
#include <span>

namespace numoe::kernels {

[[nodiscard]] float dot(std::span<const float> a, const float* b) noexcept;
[[nodiscard]] float sum(std::span<const float> values) noexcept;
[[nodiscard]] float largest(std::span<const float> values) noexcept;
/// NaN if any value is.
[[nodiscard]] float largest_magnitude(std::span<const float> values) noexcept;
[[nodiscard]] bool all_finite(std::span<const float> values) noexcept;

/// RMSNorm's factor. An overflowed mean gives NaN, since a factor of 0 would hide it.
[[nodiscard]] float inverse_rms(float mean_square, float epsilon) noexcept;

/// out = a ⊙ b. `out` may be `a`.
void multiply(std::span<float> out, const float* a, const float* b) noexcept;

void scale(std::span<float> values, float factor) noexcept;
void shift(std::span<float> values, float offset) noexcept;

}  // namespace numoe::kernels
