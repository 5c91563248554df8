// A block's threads, as fibers that take turns from one meeting to the next.

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <stdexcept>
#include <vector>

#include "cuda_runtime.h"
#include "kernels/half.h"

namespace numoe::emulated {
namespace {

using boost::context::fiber;

constexpr unsigned kWarp = 32;
/// Not a multiple of the page size, or all stacks would compete for the same lines of the cache.
constexpr size_t kStackBytes = 33088;

struct Thread {
  fiber own;
  fiber scheduler;
  bool waits_for_block = false;
  unsigned meetings = 0;
};

std::array<Thread, 1024> threads;
/// A lane may give its next words before the others have read its last.
std::array<std::array<Words, 1024>, 2> words;

void give_way() {
  fiber& scheduler = threads[threadIdx.x].scheduler;
  scheduler = std::move(scheduler).resume();
}

/// Runs a warp until it waits for the block, or has ended.
bool run_warp(unsigned first) {
  while (true) {
    unsigned ended = 0;
    unsigned waiting = 0;
    for (threadIdx.x = first; threadIdx.x < first + kWarp; ++threadIdx.x) {
      Thread& thread = threads[threadIdx.x];
      thread.waits_for_block = false;
      if (thread.own) thread.own = std::move(thread.own).resume();
      ended += thread.own ? 0 : 1;
      waiting += thread.waits_for_block ? 1 : 0;
    }
    if (ended == kWarp || waiting == kWarp) return waiting == kWarp;
    if (ended + waiting != 0) throw std::logic_error("the lanes of a warp went to different meetings");
  }
}

/// Warps go first to last in one block and last to first in the next, which shows most missing meetings.
void run_block(const std::function<void()>& body, bool backwards) {
  static boost::context::pooled_fixedsize_stack stacks(kStackBytes);
  for (unsigned index = 0; index < blockDim.x; ++index) {
    threads[index].meetings = 0;
    threads[index].own = fiber(std::allocator_arg, stacks, [&body, index](fiber&& scheduler) {
      threads[index].scheduler = std::move(scheduler);
      body();
      return std::move(threads[index].scheduler);
    });
  }
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    for (unsigned first = 0; first < blockDim.x; first += kWarp)
      goes_on |= run_warp(backwards ? blockDim.x - kWarp - first : first);
  }
}

}  // namespace

const Words* meet_warp(Words own) {
  auto& given = words[threads[threadIdx.x].meetings++ % 2];
  given[threadIdx.x] = own;
  give_way();
  return &given[size_t{threadIdx.x} / kWarp * kWarp];
}

void meet_block() {
  threads[threadIdx.x].waits_for_block = true;
  give_way();
}

void run_grid(dim3 grid, unsigned thread_count, const std::function<void()>& thread) {
  gridDim = grid;
  blockDim = {thread_count, 1, 1};
  for (unsigned block = 0; block < grid.x * grid.y * grid.z; ++block) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    run_block(thread, block % 2 != 0);
  }
}

}  // namespace numoe::emulated

namespace numoe::backend::cuda {

float half_to_float(uint16_t bits) { return kernels::to_float(kernels::F16{bits}); }

void multiply_bytes(uint32_t upper, uint32_t lower, uint32_t column, int (&sums)[4]) {
  const emulated::Words* lanes = emulated::meet_warp({upper, lower, column});
  const unsigned lane = threadIdx.x % emulated::kWarp;
  for (unsigned index = 0; index < 4; ++index) {
    for (unsigned quad = 0; quad < 4; ++quad) {
      sums[index] = __dp4a(static_cast<int>(lanes[lane / 4 * 4 + quad][index / 2]),
                           static_cast<int>(lanes[(lane % 4 * 2 + index % 2) * 4 + quad][2]), sums[index]);
    }
  }
}

uint32_t pack_halves(float low, float high) {
  return kernels::from_float<kernels::F16>(low).bits | uint32_t{kernels::from_float<kernels::F16>(high).bits}
                                                           << 16;
}

// Tensor cores add exact products, and round the sum towards zero.
void multiply_halves(uint4 rows, uint2 column, float (&sums)[4]) {
  static const std::vector<float> kValues = [] {
    std::vector<float> values(UINT16_MAX + 1);
    for (size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = half_to_float(static_cast<uint16_t>(bits));
    return values;
  }();
  const emulated::Words* lanes = emulated::meet_warp({rows.x, rows.y, rows.z, rows.w, column.x, column.y});
  const unsigned lane = threadIdx.x % emulated::kWarp;
  for (unsigned index = 0; index < 4; ++index) {
    double sum = sums[index];
    for (unsigned pair = 0; pair < 8; ++pair) {
      const uint32_t of_row = lanes[lane / 4 * 4 + pair % 4][index / 2 + pair / 4 * 2];
      const uint32_t of_column = lanes[(lane % 4 * 2 + index % 2) * 4 + pair % 4][4 + pair / 4];
      sum += double{kValues[of_row & 0xFFFFU] * kValues[of_column & 0xFFFFU]} +
             kValues[of_row >> 16] * kValues[of_column >> 16];
    }
    constexpr uint64_t kBitsBeyondFloat = (uint64_t{1} << 29) - 1;
    sums[index] = static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & ~kBitsBeyondFloat));
  }
}

}  // namespace numoe::backend::cuda
