#include "engine/blocks/ffn/cache_policy.h"

#include <gtest/gtest.h>

namespace numoe::engine {
namespace {

/// Runs tokens that each choose one expert, and returns the uploads.
size_t choose(CachePolicy& policy, uint32_t expert, size_t tokens = 1) {
  size_t uploads = 0;
  for (size_t token = 0; token < tokens; ++token) {
    policy.note(std::array{backend::ExpertChoice{expert, 1}}, 1);
    while (policy.admit()) ++uploads;
  }
  return uploads;
}

TEST(CachePolicy, StartsWithTheFirstExperts) {
  CachePolicy policy(8, 2, {});
  EXPECT_FALSE(policy.admit());
  EXPECT_EQ(policy.slot_of(0), 0);
  EXPECT_EQ(policy.slot_of(1), 1);
  EXPECT_FALSE(policy.slot_of(2));
}

TEST(CachePolicy, NeedsMoreThanOneMissAndThenReplacesTheColdest) {
  CachePolicy policy(8, 2, {});
  choose(policy, 0);
  choose(policy, 1, 1000);
  EXPECT_EQ(choose(policy, 2), 0);
  EXPECT_EQ(choose(policy, 2, 5), 1);
  EXPECT_EQ(policy.slot_of(2), 0);
  EXPECT_FALSE(policy.slot_of(0));
  EXPECT_EQ(policy.slot_of(1), 1);
}

TEST(CachePolicy, RationsUploads) {
  CachePolicy policy(64, 1, {.half_life = 1, .margin = 1, .choices_of_upload = 32});
  size_t uploads = 0;
  for (uint32_t expert = 0; expert < 64; ++expert) uploads += choose(policy, expert, 4);
  EXPECT_EQ(uploads, 64 * 4 / 32);
}

TEST(CachePolicy, GoesByTheEndOfALongPrompt) {
  CachePolicy policy(8, 1, {});
  std::vector<backend::ExpertChoice> prompt(10000, {1, 1});
  prompt.resize(10200, {2, 1});
  policy.note(prompt, 1);
  EXPECT_EQ(policy.admit(), 2);
}

}  // namespace
}  // namespace numoe::engine
