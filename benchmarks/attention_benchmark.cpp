// One thread's attention over cached blocks, and its delta rule.

#include <fmt/format.h>

#include "benchmarks/benchmarks.h"
#include "engine/cache/cache.h"
#include "kernels/formats/cached_row.h"

namespace numoe::benchmarks {
namespace {

using kernels::kBlockPositions;

void attend(benchmark::State& state, const kernels::KernelSet& kernels, const engine::CacheType& type) {
  const auto width = static_cast<size_t>(state.range(0));
  const auto query_count = static_cast<size_t>(state.range(1));
  node::Arena memory({});
  const size_t row_bytes = width / kernels::kCachedBlockValues * type.block_bytes;
  std::byte* block = memory.allocate<std::byte>(kBlockPositions * row_bytes).data();
  type.encoding.quantize_row(random_floats(memory, kBlockPositions * width), block);
  std::array<const std::byte*, kBlockPositions> rows{};
  for (size_t row = 0; row < rows.size(); ++row) rows[row] = block + row * row_bytes;
  std::vector<kernels::PreparedQuery> queries(query_count);
  for (kernels::PreparedQuery& query : queries)
    kernels.cache(type.format).prepare(random_floats(memory, width), query);
  float* scores = memory.allocate<float>(query_count * kBlockPositions).data();
  float* out = memory.allocate<float>(query_count * width).data();
  const std::vector<kernels::SoftmaxBlend> blends(query_count, {false, false, 0.5F, 1});

  while (state.KeepRunning()) {
    kernels.cache(type.format).score({rows, width}, queries, scores);
    for (size_t query = 0; query < query_count; ++query)
      kernels.exponentiate_scores(scores + query * kBlockPositions, {0, kBlockPositions}, 0.1F);
    kernels.cache(type.format).mix({rows, width}, scores, blends, out);
  }
  count(state, "multiply-adds", 2 * kBlockPositions * width * query_count);
}

void apply_delta_rule(benchmark::State& state, const kernels::KernelSet& kernels) {
  constexpr size_t kKeySize = 128;
  node::Arena memory({});
  const float* key = random_floats(memory, kKeySize).data();
  const std::span<const float> values = random_floats(memory, kernels::kDeltaColumns);
  const kernels::DeltaStep step{memory.allocate<float>(kKeySize * kernels::kDeltaColumns).data(),
                                kKeySize,
                                key,
                                key,
                                memory.allocate<float>(values.size()),
                                0.9F,
                                0.01F};
  while (state.KeepRunning()) {
    std::ranges::copy(values, step.values.begin());
    kernels.apply_delta_rule(step);
  }
  count(state, "multiply-adds", 3 * kKeySize * kernels::kDeltaColumns);
}

}  // namespace

void add_attention_benchmarks() {
  for (const kernels::InstructionSet& set : kernels::supported_instruction_sets()) {
    add(fmt::format("delta_rule/{}", set.name),
        [&](benchmark::State& state) { apply_delta_rule(state, set.kernels); });
    for (const char* type : {"f16", "q8_0"}) {
      // Width and queries: decode of GLM-4.7, Gemma's sliding layers and Flash, then their prefill.
      add(fmt::format("attend/{}/{}", set.name, type),
          [&set, type](benchmark::State& state) { attend(state, set.kernels, engine::cache_type(type)); })
          ->Args({128, 12})
          ->Args({256, 2})
          ->Args({576, 20})
          ->Args({128, 72})
          ->Args({576, 60});
    }
  }
}

}  // namespace numoe::benchmarks
