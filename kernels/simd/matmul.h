#pragma once

// The loops of a matrix product, for any vector width and weight type. An *Isa* (see avx2/isa.h) has the
// vector operations, and a *method* multiplies a stretch of one panel with a few inputs:
//
//   Direct    kStepDepth, add<Inputs>(panel, depth, inputs, totals)
//   Widened   Wide, kWideDepth, kTileInputs, kTurnDepth, add<Inputs>(wide, depth, inputs, totals, lookahead)
//   Widener   widen(panel, depth, wide)
//
// With few inputs, memory sets the pace, and weights are used as they arrive. With many, they are unpacked
// once into the first-level cache, and the inputs pass over them a tile at a time.

#include "kernels/matmul_kernel.h"
#include "kernels/unrolled.h"

namespace numoe::kernels::simd {

/// A core reads two distant streams faster than one. With four, Zen 3 loses up to a quarter on long blocks.
inline constexpr size_t kStreams = 2;
inline constexpr size_t kPrefetchBytes = 1024;

/// A panel's rows fill this many vectors.
template <typename Isa>
inline constexpr size_t kParts = kPanelRows / Isa::kLanes;

template <typename Isa, size_t Inputs>
using Totals = typename Isa::Floats[Inputs][kParts<Isa>];

/// Asks for the bytes that lie kPrefetchBytes after these. Harmless beyond the end of an allocation.
template <size_t Bytes>
[[gnu::always_inline]] inline void prefetch_after(const std::byte* start) {
  unrolled<ceil_div(Bytes, kCacheLineBytes)>([&](size_t line) {
    __builtin_prefetch(start + kPrefetchBytes + line * kCacheLineBytes);
    asm volatile("");  // GCC takes a function that only prefetches to have no effect, and drops calls to it.
  });
}

/// Fetches the next weights a few lines at a time, so that memory works while the multiplier does. A widened
/// method takes a turn for each stretch of its kTurnDepth.
struct Lookahead {
  const std::byte* next;
  size_t bytes_per_turn;

  [[gnu::always_inline]] void take_turn() {
    __builtin_prefetch(next, 0, 2);
    for (size_t offset = kCacheLineBytes; offset < bytes_per_turn; offset += kCacheLineBytes)
      __builtin_prefetch(next + offset, 0, 2);
    next += bytes_per_turn;
  }
};

/// For what follows a stretch of a panel, if each stretch is taken through all panels. `offset_of` gives the
/// place in a panel of a depth index.
[[gnu::always_inline]] inline Lookahead look_past(const Matmul& job, size_t panel, Range depth, size_t turns,
                                                  size_t (*offset_of)(size_t)) {
  const size_t panels = ceil_div(job.rows, kPanelRows);
  // After the last stretch come the rows of the next task, most likely.
  const size_t next = panel + 1 < panels      ? (panel + 1) * job.panel_stride + offset_of(depth.begin)
                      : depth.end < job.depth ? offset_of(depth.end)
                                              : panels * job.panel_stride;
  return {job.panels + next, ceil_div(offset_of(depth.end) - offset_of(depth.begin), turns)};
}

template <typename Isa, size_t Inputs>
[[gnu::always_inline]] inline void store_totals(const Matmul& job, size_t row, size_t first_input,
                                                const Totals<Isa, Inputs>& totals) {
  unrolled<Inputs>([&](size_t input) {
    unrolled<kParts<Isa>>([&](size_t part) {
      Isa::store_below(job.out + (first_input + input) * job.out_stride, row + part * Isa::kLanes, job.rows,
                       totals[input][part]);
    });
  });
}

/// Multiplies `streams` panels that lie `gap` apart, reading them side by side.
template <typename Isa, typename Direct, size_t Inputs>
[[gnu::flatten, gnu::noinline]] void multiply_streams(const Matmul& job, size_t first_panel, size_t gap,
                                                      size_t streams) {
  Totals<Isa, Inputs> totals[kStreams] = {};
  for (size_t first = 0; first < job.depth; first += Direct::kStepDepth) {
    const Range depth{first, std::min(first + Direct::kStepDepth, job.depth)};
#pragma GCC unroll 1
    for (size_t stream = 0; stream < streams; ++stream) {
      Direct::template add<Inputs>(job.panels + (first_panel + stream * gap) * job.panel_stride, depth,
                                   job.inputs.data(), totals[stream]);
    }
  }
#pragma GCC unroll 1
  for (size_t stream = 0; stream < streams; ++stream)
    store_totals<Isa, Inputs>(job, (first_panel + stream * gap) * kPanelRows, 0, totals[stream]);
}

template <typename Isa, typename Direct>
void multiply_directly(const Matmul& job) {
  const size_t panels = ceil_div(job.rows, kPanelRows);
  for (size_t first = 0; first < panels;) {
    const size_t streams = std::min(kStreams, panels - first);
    const size_t gap = (panels - first) / streams;
    for (size_t panel = first; panel < first + gap; ++panel) {
      with_constant<kMostDirectInputs>(job.inputs.size(), [&](auto inputs) {
        multiply_streams<Isa, Direct, inputs>(job, panel, gap, streams);
      });
    }
    first += streams * gap;
  }
}

template <typename Isa, typename Widened, size_t Inputs>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const Matmul& job, const typename Widened::Wide& wide,
                                                   Range depth, size_t row, size_t first_input,
                                                   Lookahead& shared_lookahead) {
  const std::byte* inputs[Inputs];
  Totals<Isa, Inputs> totals;
  unrolled<Inputs>([&](size_t input) {
    inputs[input] = job.inputs[first_input + input];
    const float* out = job.out + (first_input + input) * job.out_stride;
    unrolled<kParts<Isa>>([&](size_t part) {
      totals[input][part] = depth.begin == 0 ? typename Isa::Floats{}
                                             : Isa::load_below(out, row + part * Isa::kLanes, job.rows);
    });
  });
  Lookahead lookahead = shared_lookahead;
  Widened::template add<Inputs>(wide, depth, inputs, totals, lookahead);
  shared_lookahead = lookahead;
  store_totals<Isa, Inputs>(job, row, first_input, totals);
}

template <typename Isa, typename Widened>
[[gnu::noinline]] void multiply_widened(const Matmul& job,
                                        void (*widen)(const std::byte*, Range, typename Widened::Wide&),
                                        size_t (*offset_of)(size_t)) {
  const EvenTiles<Widened::kTileInputs> tiles(job.inputs.size());
  const size_t panels = ceil_div(job.rows, kPanelRows);
  const auto depth_from = [&](size_t first) {
    return Range{first, std::min(first + Widened::kWideDepth, job.depth)};
  };
  typename Widened::Wide wide;
  for (Range depth = depth_from(0); !depth.empty(); depth = depth_from(depth.end)) {
    const size_t turns = tiles.count * ceil_div(depth.size(), Widened::kTurnDepth);
    for (size_t panel = 0; panel < panels; ++panel) {
      widen(job.panels + panel * job.panel_stride, depth, wide);
      Lookahead lookahead = look_past(job, panel, depth, turns, offset_of);
      tiles.for_each([&](size_t first, auto inputs) {
        multiply_tile<Isa, Widened, inputs>(job, wide, depth, panel * kPanelRows, first, lookahead);
      });
    }
  }
}

template <typename Isa, typename Direct, typename Widened, typename Widener>
void multiply(const Matmul& job) noexcept {
  if (job.inputs.size() <= kMostDirectInputs) return multiply_directly<Isa, Direct>(job);
  multiply_widened<Isa, Widened>(job, Widener::widen, Direct::offset_of);
}

}  // namespace numoe::kernels::simd
