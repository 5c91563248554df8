#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <random>

#include "tests/fuzz/target.h"

namespace numoe::fuzz {
namespace {

std::string mutated(const Seeds& seeds, std::mt19937& random) {
  std::string input = seeds[random() % seeds.size()];
  for (size_t changes = 1 + random() % 3; changes > 0 && !input.empty(); --changes) {
    const std::string& other = seeds[random() % seeds.size()];
    const size_t at = random() % input.size();
    switch (random() % 6) {
      case 0:
        input.erase(at, random() % 24);
        break;
      case 1:
        input.insert(at, other.substr(random() % other.size(), random() % 24));
        break;
      case 2:
        input[at] = "\0\x01\x7F\xFF"[random() % 4];
        break;
      case 3:
        input[at] = other[random() % other.size()];
        break;
      default:
        input[at] = static_cast<char>(input[at] ^ 1 << random() % 8);
    }
  }
  return input;
}

class Parser : public ::testing::TestWithParam<const Target*> {};

INSTANTIATE_TEST_SUITE_P(, Parser, ::testing::ValuesIn(kTargets),
                         [](const auto& test) { return std::string(test.param->name); });

TEST_P(Parser, KeepsItsPropertiesOrRefusesWhateverIsChanged) {
  constexpr size_t kRounds = 1000;
  spdlog::set_level(spdlog::level::err);
  const Seeds seeds = GetParam()->seeds();
  for (const std::string& seed : seeds) GetParam()->run(seed);

  std::mt19937 random(1);
  size_t accepted = 0;
  for (size_t round = 0; round < kRounds; ++round) {
    const std::string input = mutated(seeds, random);
    ASSERT_NO_THROW(accepted += GetParam()->accepts(input) ? 1U : 0U) << ::testing::PrintToString(input);
  }
  EXPECT_GT(accepted, 0U);
}

}  // namespace
}  // namespace numoe::fuzz
