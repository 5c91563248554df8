// The scores by which sparse attention chooses its positions.

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/cpu_backend.h"

namespace numoe::backend {
namespace {

/// Scores the `keys` for the tokens at the `asking` positions. The model also divides the scores by a
/// constant, which changes no choice.
void score_keys(const kernels::KernelSet& kernels, const IndexScores& index, Range asking, Range keys,
                float* scratch) {
  using kernels::kBlockPositions;
  const kernels::CacheKernels& cache = kernels.cache(index.keys.format);
  const size_t heads = index.heads();
  const auto totals_of = [&](size_t position, Range some) {
    const Range visible = some.overlap({0, index.visible_keys(position)});
    return visible.empty() ? std::span<float>()
                           : index.scores.columns(visible)[position - index.asking.begin];
  };
  const auto find_block = [&](size_t first, std::span<const std::byte*> rows) {
    const Range block = Range{first, first + kBlockPositions}.overlap(keys);
    if (!block.empty()) index.keys.find_rows(index.run.sequence, 0, block, rows.data());
    return rows.first(block.size());
  };
  for (size_t position = asking.begin; position < asking.end; ++position)
    std::ranges::fill(totals_of(position, keys), 0.0F);

  for (size_t first_head = 0; first_head < heads; first_head += kernels::kMostQueries) {
    const Tile tile{Range{0, asking.size()}.shifted(index.run.token_at(asking.begin)),
                    {first_head, std::min(heads, first_head + kernels::kMostQueries)}};
    const std::span queries = TileAttention::prepare(kernels, index.keys, index.queries, tile, scratch);
    std::array<std::array<const std::byte*, kBlockPositions>, 2> rows;
    std::span<const std::byte*> next = find_block(keys.begin, rows[0]);
    for (size_t first = keys.begin, turn = 1; first < keys.end; first += kBlockPositions, ++turn) {
      const std::span block = std::exchange(next, find_block(first + kBlockPositions, rows[turn % 2]));
      cache.score({block, index.keys.width, next, index.keys.row_bytes}, queries, scratch);
      const float* products = scratch;
      for (size_t position = asking.begin; position < asking.end; ++position) {
        const std::span<float> totals = totals_of(position, {first, first + block.size()});
        const std::span<float> weights = index.head_weights[index.run.token_at(position)];
        for (size_t head = tile.heads.begin; head < tile.heads.end; ++head, products += kBlockPositions)
          kernels.rows.add_rectified(totals, products, weights.empty() ? 1 : weights[head]);
      }
    }
  }
}

}  // namespace

// A task has as many tokens and keys as leave each thread several tasks, since it converts each only once.
void CpuBackend::score_positions(const IndexScores& index) {
  constexpr size_t kTasksPerThread = 8;
  constexpr size_t kMostTaskBlocks = 32;
  const size_t task_tokens = std::max<size_t>(kernels::kMostQueries / index.heads(), 1);
  const size_t tiles = ceil_div(index.asking.size(), task_tokens);
  const size_t blocks = ceil_div(index.scored.size(), kernels::kBlockPositions);
  const size_t task_keys =
      kernels::kBlockPositions *
      std::clamp<size_t>(blocks * tiles / (threads_.size() * kTasksPerThread), 1, kMostTaskBlocks);
  const Work work = Work::of_floats(index.scored.size() * index.keys.row_bytes,
                                    index.scored.size() * index.asking.size() * index.queries.width);
  // Tokens vary fastest, so that keys are fetched from memory once.
  threads_.run(ceil_div(index.scored.size(), task_keys) * tiles, work, [&](size_t task, size_t thread) {
    const Range asking =
        Range{0, task_tokens}.shifted(index.asking.begin + task % tiles * task_tokens).overlap(index.asking);
    const Range keys = Range{0, task_keys}
                           .shifted(index.scored.begin + task / tiles * task_keys)
                           .overlap(index.scored)
                           .overlap({0, index.visible_keys(asking.end - 1)});
    if (!keys.empty()) score_keys(kernels_, index, asking, keys, scratch_of(thread));
  });
}

void CpuBackend::choose_positions(const IndexScores& index, size_t top_k, uint32_t* chosen) {
  constexpr size_t kPassesOfChoosing = 12;
  const Work work = Work::of_values(kPassesOfChoosing * index.scores.count * index.scores.width);
  threads_.run(index.scores.count, work, [&](size_t row, size_t /*thread*/) {
    const size_t position = index.asking.begin + row;
    kernels_.rows.choose_largest(index.scores[row].first(index.visible_keys(position)),
                                 {chosen + index.run.token_at(position) * top_k, top_k});
  });
}

}  // namespace numoe::backend
