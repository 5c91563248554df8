#include <gtest/gtest.h>

#include <numeric>

#include "tests/support/guarded_buffer.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/random_floats.h"

namespace numoe::kernels {
namespace {

using testing::Floats;
using testing::random_floats;

constexpr size_t kKeySize = 21;
constexpr size_t kTokens = 40;
constexpr float kDecay = 0.9F;
constexpr float kStrength = 0.7F;

// Short keys keep the rule from magnifying errors.
Floats key_at(size_t token) { return random_floats(kKeySize, 0.3F, token); }
Floats query_at(size_t token) { return random_floats(kKeySize, 1, 1000 + token); }
Floats values_at(size_t token) { return random_floats(kDeltaColumns, 1, 2000 + token); }

Floats decays_of_rows() {
  Floats decays(kKeySize);
  for (size_t row = 0; row < kKeySize; ++row) decays[row] = 1 - static_cast<float>(row) / kKeySize;
  return decays;
}

Floats last_answers(const KernelSet& kernels, size_t columns, const Floats& row_decays) {
  const testing::GuardedBuffer<float> state(kKeySize * kDeltaColumns);
  const testing::GuardedBuffer<float> values(columns);
  for (size_t token = 0; token < kTokens; ++token) {
    std::copy_n(values_at(token).begin(), columns, values.begin());
    kernels.apply_delta_rule({state.data(), kKeySize, key_at(token).data(), query_at(token).data(), values,
                              row_decays.empty() ? kDecay : 1, kStrength,
                              row_decays.empty() ? nullptr : row_decays.data()});
  }
  return {values.begin(), values.end()};
}

double exact_last_answer(size_t column, const Floats& row_decays) {
  std::array<double, kKeySize> state{};
  const auto read = [&](const Floats& by) {
    return std::inner_product(state.begin(), state.end(), by.begin(), 0.0);
  };
  for (size_t token = 0; token < kTokens; ++token) {
    const Floats key = key_at(token);
    for (size_t row = 0; row < kKeySize; ++row) state[row] *= row_decays.empty() ? kDecay : row_decays[row];
    const double delta = kStrength * (values_at(token)[column] - read(key));
    for (size_t row = 0; row < kKeySize; ++row) state[row] += key[row] * delta;
  }
  return read(query_at(kTokens - 1));
}

TEST(DeltaRule, MatchesDoubleArithmeticAndThePortableBits) {
  for (const Floats& decays : {Floats{}, decays_of_rows()}) {
    for (const size_t columns : {3U, 16U, 29U, 32U}) {
      const Floats portable = last_answers(supported_instruction_sets().back().kernels, columns, decays);
      for (size_t column = 0; column < columns; ++column)
        EXPECT_NEAR(portable[column], exact_last_answer(column, decays), 1e-5);
      for (const InstructionSet& set : testing::sets_to_test())
        EXPECT_EQ(last_answers(set.kernels, columns, decays), portable) << set.name;
    }
  }
}

}  // namespace
}  // namespace numoe::kernels
