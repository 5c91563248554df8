#pragma once

// Products of quantised weights with many inputs, on AMX. One instruction multiplies the codes of 16 inputs
// with up to 16 words of a panel. Its integer sums are those of simd/quants.h, and the floats follow in the
// same order, so the bits are the same.
//
// A short span's weights are one *plane* of signed bytes. In a long span, each takes its sub-block's k in,
// and those 16 bits are a low and a high plane, so that the whole span is summed before it leaves the tiles.

#include <cstring>

#include "kernels/avx512/isa.h"
#include "kernels/avx512/tiles.h"
#include "kernels/simd/quants.h"

namespace numoe::kernels::avx512 {

/// `Unpacked` is the simd::WidenedQuants that unpacks the weights.
template <typename Unpacked, Arithmetic Kind, InputForm Form>
class Amx {
 public:
  using Unpack = void (*)(const std::byte*, Range, typename Unpacked::Wide&);

  /// A tile takes as long for one input as for 16, and splitting weights into two planes costs extra.
  static constexpr size_t kLeastInputs = Kind.is_long() ? 12 : 6;

  [[gnu::noinline]] static void multiply(const Matmul& job, Unpack unpack, size_t (*offset_of)(size_t)) {
    tiles::configure(kShapes);
    for (size_t first = 0; first < job.inputs.size(); first += kMostTiles * kTileRows) {
      Matmul part = job;
      part.inputs = job.inputs.subspan(first, std::min(kMostTiles * kTileRows, job.inputs.size() - first));
      part.out += first * job.out_stride;
      for (size_t index = 0; index < job.depth; index += kStretch)
        multiply_stretch(part, {index, std::min(index + kStretch, job.depth)}, unpack, offset_of);
    }
    tiles::release();
  }

 private:
  using Ints = Isa::Ints;
  using Floats = Isa::Floats;
  using Shorts = Isa::Shorts;
  using Block = typename Unpacked::Block;
  using Input = InputBlock<Form>;

  /// The weights of this depth stay in the first-level cache, and the inputs in the second.
  static constexpr size_t kStretch = 512;
  static constexpr size_t kMostTiles = 8;
  static constexpr size_t kSpans = kStretch / Kind.span;
  static constexpr size_t kPlanes = Kind.is_long() ? 2 : 1;
  /// The depth of one instruction.
  static constexpr size_t kStep = std::min(Kind.span, kTileRowBytes);

  // Two sets of sums take turns, so that the tiles fill one while the vector unit scales the other.
  static constexpr size_t kFirstInputs = 4;
  static constexpr size_t kFirstWeights = 6;
  static constexpr TileShapes kShapes = [] {
    TileShapes shapes;
    for (size_t tile = 0; tile < kFirstWeights + 2; ++tile) {
      shapes.rows[tile] = static_cast<uint8_t>(tile < kFirstWeights ? kTileRows : kStep / kQuadCodes);
      shapes.row_bytes[tile] =
          static_cast<uint16_t>(Range{kFirstInputs, kFirstWeights}.contains(tile) ? kStep : kTileRowBytes);
    }
    return shapes;
  }();

  using Planes = Ints[kPlanes][kStretch / kQuadCodes];
  using Sums = Ints[kPlanes][kTileRows];

  /// A stretch of 16 inputs, which may lie anywhere, side by side.
  struct InputTile {
    alignas(kCacheLineBytes) int8_t codes[kStretch / kStep][kTileRows][kStep];
    float scales[kSpans][kTileRows];
    decltype(Input::sums) sums[kSpans][kTileRows];

    /// The last input also fills the rows that are left.
    void gather(std::span<const std::byte* const> inputs, Range depth) {
      for (size_t row = 0; row < kTileRows; ++row) {
        const auto* block = reinterpret_cast<const Input*>(inputs[std::min(row, inputs.size() - 1)]) +
                            depth.begin / Kind.span;
        for (size_t span = 0; span < depth.size() / Kind.span; ++span, ++block) {
          for (size_t index = 0; index < Kind.span; index += kStep)
            std::memcpy(codes[(span * Kind.span + index) / kStep][row], &block->bytes[index], kStep);
          scales[span][row] = block->scale;
          if constexpr (Kind.has_minimum) sums[span][row] = block->sums;
        }
      }
    }
  };

  static void multiply_stretch(const Matmul& job, Range depth, Unpack unpack, size_t (*offset_of)(size_t)) {
    const size_t tile_count = ceil_div(job.inputs.size(), kTileRows);
    const size_t spans = depth.size() / Kind.span;
    InputTile inputs[kMostTiles];
    for (size_t tile = 0; tile < tile_count; ++tile)
      inputs[tile].gather(job.inputs.subspan(tile * kTileRows), depth);
    typename Unpacked::Wide blocks;
    Planes planes;
    for (size_t panel = 0; panel < ceil_div(job.rows, kPanelRows); ++panel) {
      unpack(job.panels + panel * job.panel_stride, depth, blocks);
      for (size_t block = 0; block < depth.size() / Kind.block_codes(); ++block)
        split_into_planes(blocks[block], block * Kind.block_codes() / kQuadCodes, planes);
      simd::Lookahead lookahead = simd::look_past(job, panel, depth, tile_count * spans, offset_of);
      for (size_t tile = 0; tile < tile_count; ++tile) {
        Floats totals[kTileRows] = {};
        const size_t count = std::min(kTileRows, job.inputs.size() - tile * kTileRows);
        float* out = job.out + tile * kTileRows * job.out_stride;
        for (size_t row = 0; row < count && depth.begin != 0; ++row)
          totals[row] = Isa::load_below(out + row * job.out_stride, panel * kPanelRows, job.rows);
        multiply_tile(blocks, planes, inputs[tile], spans, lookahead, totals);
        for (size_t row = 0; row < count; ++row)
          Isa::store_below(out + row * job.out_stride, panel * kPanelRows, job.rows, totals[row]);
      }
    }
  }

  static void split_into_planes(const Block& block, size_t first_word, Planes& planes) {
    constexpr size_t kSubBlockQuads =
        Kind.block_codes() / kQuadCodes / std::max<size_t>(2 * Block::kPairs, 1);
    for (size_t sub_block = 0; sub_block < Kind.block_codes() / kQuadCodes / kSubBlockQuads; ++sub_block) {
      Shorts k{};
      Shorts correction{};
      if constexpr (Kind.is_long()) {
        const auto twice = [](Ints half) { return reinterpret_cast<Shorts>(Isa::join_halves(half, half)); };
        const auto& pair = block.pairs[sub_block / 2];
        k = twice(pair.multipliers[sub_block % 2]);
        if constexpr (Kind.has_corrections)
          correction =
              twice(reinterpret_cast<Ints>(pair.factors) >> static_cast<uint32_t>(sub_block % 2 * 16));
      }
      for (size_t quad = sub_block * kSubBlockQuads; quad < (sub_block + 1) * kSubBlockQuads; ++quad) {
        const Ints values = block.values[quad / kGroupQuads][quad % kGroupQuads][0];
        if constexpr (Kind.is_long()) {
          const auto weigh = [&](Ints bytes) {
            return reinterpret_cast<Ints>(reinterpret_cast<Shorts>(bytes & 0x00FF00FFU) * k + correction);
          };
          const Ints even = weigh(values);
          const Ints odd = weigh(values >> 8);
          planes[0][first_word + quad] = (even & 0x00FF00FFU) | (odd << 8 & 0xFF00FF00U);
          planes[1][first_word + quad] = (even >> 8 & 0x00FF00FFU) | (odd & 0xFF00FF00U);
        } else {
          using UnsignedBytes [[gnu::vector_size(sizeof(Ints))]] = uint8_t;
          planes[0][first_word + quad] = reinterpret_cast<Ints>(reinterpret_cast<UnsignedBytes>(values) -
                                                                static_cast<uint8_t>(Kind.zero));
        }
      }
    }
  }

  /// Starts a span's products in the tiles of set Turn.
  template <size_t Turn>
  static void start_span(const Planes& planes, const InputTile& inputs, size_t span) {
    with_each_index<kPlanes>([](auto plane) { tiles::clear<2 * Turn + plane>(); });
    with_each_index<Kind.span / kStep>([&](auto step) {
      constexpr size_t kInputs = kFirstInputs + (Turn + step) % 2;
      const size_t index = span * Kind.span + step * kStep;
      tiles::load<kInputs>(inputs.codes[index / kStep], kStep);
      with_each_index<kPlanes>([&](auto plane) {
        constexpr size_t kWeights = kFirstWeights + (Turn + plane) % 2;
        tiles::load<kWeights>(&planes[plane][index / kQuadCodes], kTileRowBytes);
        tiles::multiply_add<2 * Turn + plane, kInputs, kWeights, plane + 1 == kPlanes>();
      });
    });
  }

  static void add_span(const Block& block, const InputTile& inputs, size_t span, const Sums& sums,
                       Floats (&totals)[kTileRows]) {
    unrolled<kTileRows>([&](size_t row) {
      const float scale = inputs.scales[span][row];
      const Ints dots = Kind.is_long() ? sums[0][row] + (sums[kPlanes - 1][row] << 8) : sums[0][row];
      totals[row] =
          Isa::multiply_add(Isa::to_floats(dots), block.scales[span % Block::kSpans][0] * scale, totals[row]);
      if constexpr (Kind.has_minimum) {
        const Floats minimum_scales = block.scales[Block::kSpans][0];
        const auto& input_sums = inputs.sums[span][row];
        if constexpr (Kind.is_long()) {
          Ints minimums{};
          unrolled<Block::kPairs>([&](size_t pair) {
            minimums += Isa::multiply_pairs(reinterpret_cast<Ints>(block.pairs[pair].factors),
                                            Isa::broadcast(load_unaligned<int32_t>(&input_sums[2 * pair])));
          });
          totals[row] = Isa::multiply_add(Isa::to_floats(minimums), minimum_scales * scale, totals[row]);
        } else {
          totals[row] = Isa::multiply_add(minimum_scales, Isa::broadcast(scale * input_sums[0]), totals[row]);
        }
      }
    });
  }

  [[gnu::flatten, gnu::noinline]] static void multiply_tile(const Block* blocks, const Planes& planes,
                                                            const InputTile& inputs, size_t spans,
                                                            simd::Lookahead& lookahead,
                                                            Floats (&result)[kTileRows]) {
    Floats totals[kTileRows];
    unrolled<kTileRows>([&](size_t row) { totals[row] = result[row]; });
    Sums sums[2];
    start_span<0>(planes, inputs, 0);
    for (size_t first = 0; first < spans; first += 2) {
      with_each_index<2>([&](auto turn) {
        const size_t span = first + turn;
        if (span == spans) return;
        if (span + 1 < spans) start_span<1 - turn>(planes, inputs, span + 1);
        with_each_index<kPlanes>(
            [&](auto plane) { tiles::store<2 * turn + plane>(sums[turn][plane], kTileRowBytes); });
        lookahead.take_turn();
        add_span(blocks[span / Block::kSpans], inputs, span, sums[turn], totals);
      });
    }
    unrolled<kTileRows>([&](size_t row) { result[row] = totals[row]; });
  }
};

}  // namespace numoe::kernels::avx512
