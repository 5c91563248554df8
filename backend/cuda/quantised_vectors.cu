// Quantised weights times one token. A block takes a panel: its threads make the terms of all groups side by
// side, and then one thread for each row adds them in order.

#include "backend/cuda/groups.h"

namespace numoe::backend::cuda {
namespace {

/// This number divides the groups of a stretch evenly, so a thread goes on from one stretch into the next.
constexpr unsigned kMostVectorThreads = 512;
/// The depth whose terms fit in shared memory.
constexpr unsigned kStretch = 4096;
constexpr unsigned kStretchGroups = kStretch / kGroupCodes;

struct GroupOfRow {
  unsigned group;
  unsigned row;
};

/// The groups of a long span fall to one warp, which adds their sums.
template <unsigned Span>
__device__ GroupOfRow work_of(unsigned index) {
  if (Span != kLongSpan) return {index / kPanelRows, index % kPanelRows};
  return {index / (kLongSpanGroups * kPanelRows) * kLongSpanGroups + index % kWarp / 4,
          index / kWarp % 4 * 4 + index % 4};
}

template <unsigned Span, bool HasMinimum>
__device__ SpanSums<Span, HasMinimum> sums_of_span(const Group& weights, const Group& inputs) {
  std::array<int, 2> halves{};
#pragma unroll
  for (unsigned quad = 0; quad < kQuads; ++quad) {
    halves[quad / 4] =
        __dp4a(static_cast<int>(weights.quads[quad]), static_cast<int>(inputs.quads[quad]), halves[quad / 4]);
  }
  SpanSums<Span, HasMinimum> sums;
  sums.add(weights.factors, inputs.factors, halves[0], halves[1]);
#pragma unroll
  for (int lanes = 4; Span == kLongSpan && lanes < int{kWarp}; lanes *= 2) {
    sums.first += from_partner(sums.first, lanes);
    if (HasMinimum) sums.second += from_partner(sums.second, lanes);
  }
  return sums;
}

template <unsigned Span, bool HasMinimum>
__global__ void __launch_bounds__(kMostVectorThreads, 2)
    multiply_vectors(const __grid_constant__ ProductJob job) {
  constexpr unsigned kTerms = SpanSums<Span, HasMinimum>::kTerms;
  constexpr unsigned kSpanGroups = Span == kLongSpan ? kLongSpanGroups : 1;
  __shared__ uint8_t table[sizeof(Layout::table)];
  __shared__ Group inputs[kStretchGroups];
  __shared__ float2 terms[kStretchGroups / kSpanGroups * kTerms][kPanelRows];

  const ProductJob::Item item = item_of(job, blockIdx.y);
  const std::byte* panel = item.panels + size_t{blockIdx.x} * item.panel_bytes;
  const bool has_rows = blockIdx.x * kPanelRows < item.rows;
  // Each thread is one group ahead, and the first is fetched before the inputs exist.
  const auto fetch = [&](unsigned first_group, unsigned index) {
    const GroupOfRow next = work_of<Span>(index);
    return fetch_weights<Span, HasMinimum>(job.layout, panel, next.row,
                                           std::min(first_group + next.group, item.depth / kGroupCodes - 1));
  };
  PackedGroup packed{};
  if (has_rows) {
    prefetch_panel(item, panel);
    packed = fetch(0, threadIdx.x);
  }
  copy_table(job.layout, table);
  wait_for_inputs();

  float total = 0;
  for (unsigned first = 0; has_rows && first < item.depth; first += kStretch) {
    const unsigned depth = std::min(item.depth - first, unsigned{kStretch});
    for (unsigned octet = threadIdx.x; octet / kWarp * kWarp * kOctet < depth; octet += blockDim.x)
      round_inputs<Span>(item.input + first, depth, octet, inputs);
    __syncthreads();

    const unsigned groups = depth / kGroupCodes;
    for (unsigned index = threadIdx.x; index < groups * kPanelRows; index += blockDim.x) {
      const auto [group, row] = work_of<Span>(index);
      const Group weights = unpack_weights<Span, HasMinimum>(job.layout, table, packed, group);
      packed = fetch(first / kGroupCodes, index + blockDim.x);
      const auto sums = sums_of_span<Span, HasMinimum>(weights, inputs[group]);
#pragma unroll
      for (unsigned term = 0; term < kTerms && group % kSpanGroups == 0; ++term)
        terms[group / kSpanGroups * kTerms + term][row] =
            sums.term(term, weights.factors, inputs[group].factors);
    }
    __syncthreads();

    if (threadIdx.x >= kPanelRows) continue;
#pragma unroll 16
    for (unsigned term = 0; term < groups / kSpanGroups * kTerms; ++term)
      total = fmaf(terms[term][threadIdx.x].x, terms[term][threadIdx.x].y, total);
  }
  // Found again, so that it takes no registers meanwhile.
  if (threadIdx.x < kPanelRows)
    write_output(job, item_of(job, blockIdx.y), 0, blockIdx.x * kPanelRows + threadIdx.x, total);
}

}  // namespace

void multiply_quantised_vectors(const Queue& queue, const ProductJob& job) {
  const size_t groups = job.largest(&ProductJob::Item::depth) / kGroupCodes;
  const Grid grid{ceil_div(job.largest(&ProductJob::Item::rows), kPanelRows), job.item_count(), 1,
                  std::min<size_t>(round_up(groups * kPanelRows, kWarp), kMostVectorThreads)};
  with_arithmetic(job.layout, [&]<unsigned Span, bool HasMinimum>() {
    queue.launch(multiply_vectors<Span, HasMinimum>, grid, job);
  });
}

}  // namespace numoe::backend::cuda
