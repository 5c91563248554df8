#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "kernels/formats/random_rows.h"
#include "kernels/kernel_set.h"
#include "tests/support/guarded_buffer.h"
#include "tests/support/random_floats.h"

namespace numoe::testing {

class PackedMatrix {
 public:
  PackedMatrix(const kernels::WeightFormat& format, size_t depth, const std::vector<std::byte>& stored)
      : format_(format),
        rows_(stored.size() / format.row_bytes(depth)),
        depth_(depth),
        panels_(ceil_div(rows_, kPanelRows) * format.panel_bytes(depth)) {
    const GuardedBuffer<std::byte> guarded(stored.size());
    std::ranges::copy(stored, guarded.begin());
    for (size_t row = 0; row < rows_; row += kPanelRows)
      format.pack_panel({&guarded[row * (stored.size() / rows_)], std::min(kPanelRows, rows_ - row), depth},
                        panel(row));
  }

  static PackedMatrix random(const kernels::WeightFormat& format, size_t rows, size_t depth) {
    std::mt19937_64 random(rows);
    return {format, depth, random_rows(format, rows, depth, 1, random)};
  }

  [[nodiscard]] std::span<const std::byte> panels() const { return panels_; }

  [[nodiscard]] Floats row(size_t index) const {
    Floats values(depth_);
    format_.unpack_row(panel(index), index % kPanelRows, values);
    return values;
  }

  /// A `sender` rounds the inputs, as another rank would.
  [[nodiscard]] Floats times(std::span<const float> inputs, const kernels::KernelSet& set,
                             const kernels::KernelSet* sender = nullptr) const {
    const kernels::MatmulKernel& kernel = set.matmuls[format_.index()];
    const size_t count = inputs.size() / depth_;
    const size_t stride =
        kernel.encoder != nullptr ? kernel.encoder->row_bytes(depth_) : depth_ * sizeof(float);
    EXPECT_LE(stride, depth_ * sizeof(float));
    const GuardedBuffer<std::byte> encoded(count * stride);
    std::vector<const std::byte*> pointers;
    for (size_t input = 0; input < count; ++input) {
      pointers.push_back(&encoded[input * stride]);
      if (sender != nullptr) {
        const GuardedBuffer<std::byte> rounded(depth_ +
                                               depth_ / kernel.encoder->block_values * sizeof(float));
        sender->matmuls[format_.index()].encoder->round(inputs.subspan(input * depth_, depth_),
                                                        rounded.data());
        kernel.encoder->expand(rounded.data(), depth_, &encoded[input * stride]);
      } else if (kernel.encoder != nullptr) {
        kernel.encoder->encode(inputs.subspan(input * depth_, depth_), &encoded[input * stride]);
      } else {
        std::memcpy(&encoded[input * stride], &inputs[input * depth_], stride);
      }
    }
    const GuardedBuffer<float> out(count * rows_);
    std::ranges::fill(out, NAN);
    kernel.multiply(
        {panels_.data(), format_.panel_bytes(depth_), rows_, depth_, pointers, out.data(), rows_});
    return {out.begin(), out.end()};
  }

 private:
  static constexpr size_t kPanelRows = kernels::kPanelRows;

  [[nodiscard]] std::byte* panel(size_t row) const {
    return &panels_[row / kPanelRows * format_.panel_bytes(depth_)];
  }

  const kernels::WeightFormat& format_;
  size_t rows_;
  size_t depth_;
  GuardedBuffer<std::byte> panels_;
};

}  // namespace numoe::testing
