#include <gtest/gtest.h>

#include <cmath>

#include "base/function_ref.h"
#include "engine/cache/cache.h"
#include "kernels/formats/cached_row.h"
#include "tests/support/guarded_buffer.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/random_floats.h"

namespace numoe::kernels {
namespace {

using testing::Floats;
using testing::GuardedBuffer;
using testing::random_floats;

/// In fixed point, so many values of a row share a scale.
constexpr size_t kSegment = 512;

/// Rows of whole numbers up to 127, with one of them in every block, so that each type holds them exactly.
/// Each block then gets a power of two of its own.
class ExactRows {
 public:
  ExactRows(const engine::CacheType& type, size_t count, size_t width)
      : ExactRows(type, count, width, random_values(count * round_up(width, kCachedBlockValues))) {}

  ExactRows(const engine::CacheType& type, size_t count, size_t width, Floats values)
      : width_(width),
        padded_(values.size() / count),
        values_(std::move(values)),
        stored_(values_.size() / kCachedBlockValues * type.block_bytes) {
    type.encoding.quantize_row(values_, stored_.data());
    for (size_t row = 0; row < count; ++row) rows_.push_back(&stored_[row * (stored_.size() / count)]);
  }

  [[nodiscard]] CachedRows view() const { return {rows_, width_, rows_, stored_.size() / rows_.size()}; }
  [[nodiscard]] double at(size_t row, size_t index) const { return values_[row * padded_ + index]; }
  /// The largest magnitude in the segment that holds this value.
  [[nodiscard]] double largest_near(size_t row, size_t index) const {
    const size_t first = index / kSegment * kSegment;
    double largest = 0;
    for (size_t i = first; i < std::min(first + kSegment, padded_); i += kCachedBlockValues)
      largest = std::max(largest, std::abs(at(row, i)));
    return largest;
  }

 private:
  static Floats random_values(size_t count) {
    Floats values = random_floats(count, 127);
    for (size_t i = 0; i < count; ++i) {
      const int exponent = static_cast<int>(i / kCachedBlockValues * 5 % 7) - 4;
      values[i] = std::ldexp(i % kCachedBlockValues == 0 ? -127 : std::round(values[i]), exponent);
    }
    return values;
  }

  size_t width_;
  size_t padded_;
  Floats values_;
  GuardedBuffer<std::byte> stored_;
  std::vector<const std::byte*> rows_;
};

/// A dot product in double arithmetic, and how far a kernel may be from it.
class Dot {
 public:
  /// `largest` is that of the cached value's row.
  void add(double factor, double cached, double largest) {
    exact_ += factor * cached;
    magnitude_ += std::abs(factor * cached);
    ++count_;
    if (largest == 0) return;
    const double scaled = std::abs(factor) * largest;
    factor_sum_ += scaled;
    largest_factor_ = std::max(largest_factor_, scaled);
    factor_squares_ += scaled * scaled;
    cached_squares_ += cached * cached / (largest * largest);
  }

  /// Each side of each term is rounded by up to half a step, evenly and independently.
  void end_segment() {
    const double factor_step = std::max(largest_factor_ / 24'000, factor_sum_ / 258'000);
    variance_ += (factor_squares_ / (8191.0 * 8191) + cached_squares_ * factor_step * factor_step) / 12;
    factor_sum_ = largest_factor_ = factor_squares_ = cached_squares_ = 0;
  }

  /// A float addition errs by at most 2^-24 of all so far. In fixed point, six standard deviations may be
  /// added.
  void expect(float actual, bool is_fixed) const {
    EXPECT_NEAR(actual, exact_,
                magnitude_ * (count_ + 4) * 0x1p-24 + (is_fixed ? 6 * std::sqrt(variance_) : 0));
  }

 private:
  double exact_ = 0;
  double magnitude_ = 0;
  double count_ = 0;
  double variance_ = 0;
  double factor_sum_ = 0;
  double largest_factor_ = 0;
  double factor_squares_ = 0;
  double cached_squares_ = 0;
};

class Attention : public ::testing::TestWithParam<std::tuple<const char*, size_t>> {
 protected:
  static constexpr size_t kQueries = 13;
  using Run = FunctionRef<void(const CacheKernels&, size_t queries, float* out)>;
  using Check = FunctionRef<void(const Floats& results, bool is_fixed)>;

  const engine::CacheType& type = engine::cache_type(std::get<0>(GetParam()));
  const size_t width = std::get<1>(GetParam());

  /// Expects the same bits for a query, however many others there are, from all sets that use floats and from
  /// all that use fixed point.
  void check_sets(size_t outputs_each, Run run, Check check) const {
    std::array<Floats, 2> expected;
    for (const InstructionSet& set : testing::sets_to_test()) {
      SCOPED_TRACE(set.name);
      // The others have the attention of avx512.
      if (set.name.ends_with("bf16") || set.name.ends_with("amx")) continue;
      const bool is_fixed =
          set.name != "portable" && (type.format == CacheFormat::kF16 || type.format == CacheFormat::kQ8);
      Floats& first = expected[is_fixed ? 1 : 0];
      for (const size_t queries : {kQueries, size_t{12}, size_t{5}, size_t{2}, size_t{1}}) {
        const GuardedBuffer<float> out(queries * outputs_each);
        run(set.kernels.cache(type.format), queries, out.data());
        if (first.empty()) check(first = Floats(out.begin(), out.end()), is_fixed);
        EXPECT_TRUE(std::equal(out.begin(), out.end(), first.begin())) << queries;
      }
    }
  }

  void check_scores(const ExactRows& keys, const Floats& queries) const {
    const GuardedBuffer<float> inputs(queries.size());
    std::ranges::copy(queries, inputs.begin());
    const size_t rows = keys.view().rows.size();
    const auto run = [&](const CacheKernels& kernels, size_t used, float* out) {
      std::vector<PreparedQuery> prepared(used);
      for (size_t i = 0; i < used; ++i) kernels.prepare({&inputs[i * width], width}, prepared[i]);
      const GuardedBuffer<float> scores(used * kBlockPositions);
      kernels.score(keys.view(), prepared, scores.data());
      for (size_t i = 0; i < used; ++i) std::copy_n(&scores[i * kBlockPositions], rows, out + i * rows);
    };
    check_sets(rows, run, [&](const Floats& scores, bool is_fixed) {
      for (size_t index = 0; index < scores.size(); ++index) {
        Dot dot;
        for (size_t first = 0; first < width; first += kSegment) {
          const double largest = keys.largest_near(index % rows, first);
          for (size_t i = first; i < std::min(first + kSegment, width); ++i)
            dot.add(queries[index / rows * width + i], keys.at(index % rows, i), largest);
          dot.end_segment();
        }
        dot.expect(scores[index], is_fixed);
      }
    });
  }

  /// The mixtures are blended into `earlier`.
  void check_mixtures(const ExactRows& values, const Floats& weights, const std::vector<SoftmaxBlend>& blends,
                      const Floats& earlier) const {
    const auto run = [&](const CacheKernels& kernels, size_t used, float* out) {
      std::copy_n(earlier.begin(), used * width, out);
      kernels.mix(values.view(), weights.data(), std::span(blends).first(used), out);
    };
    check_sets(width, run, [&](const Floats& sums, bool is_fixed) {
      for (size_t index = 0; index < sums.size(); ++index) {
        const SoftmaxBlend blend = blends[index / width];
        Dot dot;
        if (!blend.replaces) dot.add(blend.own_factor, earlier[index], 0);
        for (size_t row = 0; row < values.view().rows.size(); ++row)
          dot.add(double{blend.added_factor} * weights[index / width * kBlockPositions + row],
                  values.at(row, index % width), values.largest_near(row, index % width));
        dot.end_segment();
        dot.expect(sums[index], is_fixed);
      }
    });
  }

  /// From flat to peaked.
  static Floats random_weights() {
    Floats weights = random_floats(kQueries * kBlockPositions, 1);
    for (size_t i = 0; i < weights.size(); ++i) {
      const size_t query = i / kBlockPositions;
      weights[i] = std::exp((weights[i] - 1) * static_cast<float>(query + 1));
    }
    return weights;
  }

  const std::vector<SoftmaxBlend> replacing = std::vector<SoftmaxBlend>(kQueries, {false, true, 0, 1});
};

INSTANTIATE_TEST_SUITE_P(, Attention,
                         ::testing::Combine(::testing::Values("f32", "f16", "bf16", "q8_0"),
                                            ::testing::Values(5, 44, 576, kMostCachedWidth)));

TEST_P(Attention, ScoresMatchDoubleArithmetic) {
  for (const size_t count : {1U, 11U, 64U})
    check_scores({type, count, width}, random_floats(kQueries * width, 1e5));
}

TEST_P(Attention, MixturesMatchDoubleArithmetic) {
  for (const size_t count : {1U, 35U, 64U})
    check_mixtures({type, count, width}, random_weights(), replacing, Floats(kQueries * width, NAN));
}

TEST_P(Attention, AMixtureJoinsTheEarlierOneAsItsBlendSays) {
  std::vector<SoftmaxBlend> blends = replacing;
  blends[1] = {true, false, 1, 0};
  blends[4] = {false, false, 0.3F, 0.7F};
  check_mixtures({type, 11, width}, random_weights(), blends, random_floats(kQueries * width, 100));
}

// Many models' keys have such a channel, and MLA's RoPE part can be one.
TEST_P(Attention, OneHugeChannelCoarsensOnlyItsOwnSegment) {
  const size_t padded = round_up(width, kCachedBlockValues);
  Floats keys = random_floats(11 * padded, 127);
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] = i % kCachedBlockValues == 0 ? 127 : std::round(keys[i]);
    if (i % padded >= padded - kCachedBlockValues) keys[i] = i % kCachedBlockValues == 0 ? 127 * 256 : 0;
  }
  Floats queries = random_floats(kQueries * width, 1);
  for (size_t query = 0; query < kQueries; ++query)
    queries[query * width + padded - kCachedBlockValues] /= 256;
  check_scores({type, 11, width, keys}, queries);
}

// All cached values are the largest, and the factors have one sign, so the sums are as large as they get.
TEST_P(Attention, NothingOverflows) {
  const ExactRows rows(type, kBlockPositions, width,
                       Floats(kBlockPositions * round_up(width, kCachedBlockValues), 127));
  Floats queries = random_floats(kQueries * width, 1e5);
  for (float& value : queries) value = std::abs(value);
  queries[0] = 1e7;
  check_scores(rows, queries);
  check_mixtures(rows, random_weights(), replacing, Floats(kQueries * width, NAN));
}

TEST_P(Attention, ANonFiniteValueShows) {
  const size_t padded = round_up(width, kCachedBlockValues);
  for (const InstructionSet& set : testing::sets_to_test()) {
    const CacheKernels& kernels = set.kernels.cache(type.format);
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      Floats values = random_floats(2 * padded, 1);
      values[3] = bad;
      const ExactRows rows(type, 2, width, values);
      std::array<PreparedQuery, 2> queries{};
      for (size_t i = 0; i < 2; ++i) kernels.prepare({&values[i * padded], width}, queries[i]);
      Floats scores(2 * kBlockPositions);
      kernels.score(rows.view(), queries, scores.data());
      EXPECT_FALSE(std::isfinite(scores[1]) || std::isfinite(scores[kBlockPositions])) << set.name;
      EXPECT_TRUE(std::isfinite(scores[kBlockPositions + 1])) << set.name;
      Floats mixed(width);
      kernels.mix(rows.view(), Floats(kBlockPositions, 1).data(), std::span(replacing).first(1),
                  mixed.data());
      EXPECT_FALSE(std::isfinite(mixed[3])) << set.name;
    }
  }
}

TEST(Q8Cache, KeepsANonFiniteValueVisible) {
  for (const float bad : {NAN, INFINITY}) {
    Floats values = random_floats(kCachedBlockValues, 1);
    values[7] = bad;
    Q8Block block{};
    kQ8Format.quantize_row(values, reinterpret_cast<std::byte*>(&block));
    EXPECT_FALSE(std::isfinite(block.value(7)));
  }
}

}  // namespace
}  // namespace numoe::kernels
