#pragma once

#include "backend/cuda/intrinsics.h"
#include "backend/cuda/product_job.h"

namespace numoe::backend::cuda {

inline constexpr unsigned kPanelRows = kernels::kPanelRows;

__device__ inline ProductJob::Item item_of(const ProductJob& job, unsigned index) {
  const ProductJob::Chosen& chosen = job.chosen;
  ProductJob::Item item = job.items[chosen.count != 0 ? 0 : index];
  if (chosen.count == 0) return item;
  wait_for_inputs();
  const Matrix& matrix = chosen.experts[chosen.choices[index].expert].*chosen.matrix;
  item.panels = matrix.panels;
  item.bias = matrix.bias.data();
  item.scale = matrix.scale;
  item.input += size_t{index / chosen.choices_of_input} * item.input_stride;
  item.out += size_t{index} * item.out_stride;
  return item;
}

/// Rows and tokens beyond the item's are dropped.
__device__ inline void write_output(const ProductJob& job, const ProductJob::Item& item, size_t token,
                                    unsigned row, float total) {
  if (token >= item.tokens || row >= item.rows) return;
  float& out = item.out[token * item.out_stride + row];
  total *= item.scale;
  if (item.bias != nullptr) total += item.bias[row];
  if (job.is_gate) {
    kernels::with_glu(
        job.glu, [](float x) { return kernels::exponential(x); },
        [&](const auto& function) { total = function(total, out); });
  }
  out = total;
}

/// The row of the input behind a token. Tokens beyond the item's repeat its last.
__device__ inline size_t input_row(const ProductJob::Item& item, unsigned token) {
  token = token < item.tokens ? token : item.tokens - 1;
  return item.picks != nullptr ? item.picks[token] : token;
}

/// Starts fetching a panel, which can be done before the inputs exist.
__device__ inline void prefetch_panel(const ProductJob::Item& item, const std::byte* panel) {
  prefetch_lines(panel, item.panel_bytes, threadIdx.x, blockDim.x);
}

}  // namespace numoe::backend::cuda
