#pragma once

#include "backend/cuda/runtime.h"
#include "backend/operations.h"
#include "backend/routing.h"
#include "kernels/formats/quant_layout.h"

namespace numoe::backend::cuda {

/// A QuantLayout as plain numbers. Kernels branch on them, which costs little beside the wait for memory, and
/// so a few kernels serve all types.
struct Layout {
  uint32_t bits;
  uint32_t span;
  bool has_minimum;
  bool has_half_groups;  ///< A group has two sub-blocks.
  bool has_table;
  kernels::ScaleType scale;
  kernels::Multipliers multipliers;
  float scale_factor;
  int32_t selector_step;
  uint32_t zero;
  // In bytes.
  uint32_t first_block;
  uint32_t block_bytes;
  uint32_t minimums_at;
  uint32_t pairs_at;
  uint32_t pair_bytes;
  uint32_t words_at;
  kernels::Codebook codebook;     ///< With its entries on the GPU.
  std::array<uint8_t, 64> table;  ///< Each code's value + 128.
};

/// What scales the integer sums of a group of weights or of inputs.
struct alignas(16) Factors {
  float scale;
  float second;  ///< The scale of the second half if spans are halves; else the weights' minimum.
  /// For each half, the weights' k, or the sum of the inputs' codes.
  std::array<int16_t, 2> multipliers;
  std::array<int16_t, 2> extras;  ///< The weights' u.
};

/// 32 weights of a row, or the 32 inputs that they meet, as signed bytes.
struct Group {
  std::array<uint32_t, kernels::kGroupQuads> quads;
  Factors factors;
};

/// Products of one weight type, which one launch computes.
struct ProductJob {
  static constexpr size_t kMostItems = 32;

  struct Item {
    const std::byte* panels;
    const float* bias;
    const float* input;
    const uint32_t* picks;
    Group* rounded;  ///< The input's rows, end to end.
    float* out;
    uint32_t panel_bytes;
    uint32_t rows;
    uint32_t depth;
    uint32_t tokens;
    uint32_t rows_to_round;  ///< 0 if an earlier item has the same input.
    uint32_t input_stride;
    uint32_t out_stride;
    float scale;
  };

  /// Makes the first item stand for one of each choice, with that expert's matrix and its own row of output.
  struct Chosen {
    const ExpertChoice* choices;
    uint32_t count;
    uint32_t choices_of_input;  ///< How many share each row of it.
    const Expert* experts;
    Matrix Expert::*matrix;
  };

  Layout layout;
  Chosen chosen;
  bool is_gate;
  kernels::Glu glu;
  uint32_t count;
  std::array<Item, kMostItems> items;

  [[nodiscard]] size_t item_count() const { return chosen.count != 0 ? chosen.count : count; }
  [[nodiscard]] size_t largest(uint32_t Item::*size) const {
    return std::ranges::max(std::span(items).first(count), {}, size).*size;
  }
};

// For vectors, every item has one token and no picks. Tiles take no chosen experts.
void multiply_quantised_vectors(const Queue& queue, const ProductJob& job);
void multiply_quantised_tiles(const Queue& queue, const ProductJob& job);
void multiply_floats(const Queue& queue, const ProductJob& job, const kernels::WeightFormat& format);

}  // namespace numoe::backend::cuda
