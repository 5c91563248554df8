#include <cmath>

#include "engine/cache/cache.h"
#include "kernels/formats/cached_row.h"
#include "tests/support/gpu_test.h"
#include "tests/support/random_floats.h"

namespace numoe::testing {
namespace {

using kernels::kBlockPositions;

struct AttentionCase {
  const char* name;
  const char* type;
  size_t key_size;
  size_t value_size;
  size_t group;
  size_t positions;
  float largest_query = 1;
  float largest_cached = 1;
  size_t window = SIZE_MAX;
};

/// The last tokens of one sequence attend to its cache, which has one head whose keys are also its values.
class GpuAttention : public GpuTest<AttentionCase> {
 protected:
  static constexpr size_t kTokens = 44;

  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    const engine::CacheType& type = engine::cache_type(shape.type);
    cache = {nullptr,
             type.format,
             &type.encoding,
             0,
             1,
             shape.key_size,
             ceil_div(shape.key_size, kernels::kCachedBlockValues) * type.block_bytes};
    for (size_t page = ceil_div(shape.positions, kBlockPositions); page-- > 0;)
      pages.push_back(static_cast<uint32_t>(page));
    rows.resize(pages.size() * kBlockPositions * cache.row_bytes, std::byte{0xFF});
    cache.data = rows.data();
    const std::vector<float> values = random_floats(shape.positions * shape.key_size, shape.largest_cached);
    for (size_t position = 0; position < shape.positions; ++position)
      cache.store({0, pages}, 0, position, &values[position * shape.key_size]);
    queries = random_floats(kTokens * shape.group * shape.key_size, shape.largest_query, 1);
  }

  /// The outputs of the last `tokens`, which run in steps of `step_tokens`.
  [[nodiscard]] std::vector<float> attend(size_t tokens, size_t step_tokens) const {
    const auto device = backend::open_gpu(0, {8 * kMiB, kTokens, pages.size(), 0});
    backend::DeviceMemory memory(device.get());
    const size_t query_width = shape.group * shape.key_size;
    const size_t out_width = shape.group * shape.value_size;
    std::vector<float> out(tokens * out_width);
    backend::CacheView on_card = cache;
    on_card.data = copy_to(memory, std::span(rows)).data();
    const backend::Rows all_queries{copy_to(memory, std::span(queries).last(tokens * query_width)).data(),
                                    tokens, query_width, query_width};
    const backend::Rows results{memory.allocate<float>(out.size()).data(), tokens, out_width, out_width};
    for (Range step{0, step_tokens}; step.begin < tokens; step = step.shifted(step_tokens)) {
      backend::Batch batch;
      const Range positions = step.shifted(shape.positions - tokens);
      batch.runs.push_back({{0, pages}, {0, step_tokens}, positions, positions});
      for (size_t position = positions.begin; position < positions.end; ++position)
        batch.tokens.push_back({0, position, batch.runs.data()});
      device->begin_step(batch);
      device->attend({{{{on_card, on_card, {shape.window}}, {}}},
                      shape.value_size,
                      shape.group,
                      scale(),
                      nullptr,
                      {0, shape.group},
                      all_queries.slice(step),
                      results.slice(step)});
      device->wait();
    }
    copy_from(memory, results.data, std::span(out));
    return out;
  }

  /// The scores then have a deviation of 2.
  [[nodiscard]] float scale() const {
    return 6 / (shape.largest_query * shape.largest_cached * std::sqrt(static_cast<float>(shape.key_size)));
  }

  /// Rounding to f16 costs 2^-11 of a query's value and of a weight, and of a q8_0 value too. Each addition
  /// costs 2^-23, since tensor cores may truncate. An error of δ in all scores moves a weight by a factor of
  /// e^2δ.
  void expect_near_exact(size_t token, size_t head, std::span<const float> out) const {
    const size_t end = shape.positions - kTokens + token + 1;
    const double of_cached = cache.format == kernels::CacheFormat::kQ8 ? 0x1p-11 : 0;
    const float* query = &queries[(token * shape.group + head) * shape.key_size];
    std::vector<float> row(round_up(shape.key_size, kernels::kCachedBlockValues));
    std::vector<double> sums(shape.value_size);
    std::vector<double> magnitudes(shape.value_size);
    double total = 0;
    double largest_terms = 0;
    for (size_t position = end - std::min(end, shape.window); position < end; ++position) {
      cache.encoding->decode_row(cache.row({0, pages}, 0, position), row);
      double score = 0;
      double terms = 0;
      for (size_t i = 0; i < shape.key_size; ++i) {
        score += double{scale()} * query[i] * row[i];
        terms += std::abs(double{scale()} * query[i] * row[i]);
      }
      largest_terms = std::max(largest_terms, terms);
      total += std::exp(score);
      for (size_t i = 0; i < shape.value_size; ++i) {
        sums[i] += std::exp(score) * row[i];
        magnitudes[i] += std::exp(score) * std::abs(row[i]);
      }
    }
    const double of_score =
        largest_terms * (0x1p-11 + of_cached + static_cast<double>(shape.key_size) * 0x1p-23);
    const double relative =
        std::expm1(2 * of_score) + 0x1p-11 + of_cached + static_cast<double>(end) * 0x1p-23;
    for (size_t i = 0; i < shape.value_size; ++i)
      ASSERT_NEAR(out[i], sums[i] / total, relative * magnitudes[i] / total)
          << token << ", " << head << ", " << i;
  }

  const AttentionCase& shape = GetParam();
  backend::CacheView cache;
  std::vector<uint32_t> pages;
  std::vector<std::byte> rows;
  std::vector<float> queries;
};

INSTANTIATE_TEST_SUITE_P(, GpuAttention,
                         ::testing::Values(AttentionCase{"latent", "f16", 576, 512, 2, 150},
                                           AttentionCase{"wide", "q8_0", 256, 200, 3, 150},
                                           AttentionCase{"more_blocks_than_lanes", "f16", 72, 72, 6, 1190},
                                           AttentionCase{"window", "f16", 32, 32, 6, 1100, 1, 1, 100},
                                           AttentionCase{"beyond_halves", "q8_0", 64, 64, 1, 70, 1e20F, 8e6F},
                                           AttentionCase{"below_halves", "f16", 64, 64, 1, 70, 1e-20F}),
                         [](const auto& tested) { return tested.param.name; });

TEST_P(GpuAttention, IsNearTheExactResultWithTheSameBitsInEveryBatching) {
  const std::vector<float> whole = attend(kTokens, kTokens);
  for (const size_t token : {size_t{0}, kTokens / 2, kTokens - 1}) {
    for (size_t head = 0; head < shape.group; ++head)
      expect_near_exact(token, head,
                        std::span(whole).subspan((token * shape.group + head) * shape.value_size));
  }
  // Fewer tiles get a slot for each lane, and single tokens one for each block.
  for (const auto& [tokens, step_tokens] : {std::pair{17U, 17U}, {2U, 1U}}) {
    const std::vector<float> part = attend(tokens, step_tokens);
    EXPECT_TRUE(std::ranges::equal(part, std::span(whole).last(part.size()))) << step_tokens;
  }
}

}  // namespace
}  // namespace numoe::testing
