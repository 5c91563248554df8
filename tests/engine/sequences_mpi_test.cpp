#include "tests/support/stepping.h"

namespace numoe::testing {
namespace {

using ::testing::HasSubstr;

class Sequences : public ::testing::TestWithParam<std::tuple<State, bool>> {
 protected:
  static Loading loading() {
    return {.state = std::get<State>(GetParam()), .on_coordinator = std::get<bool>(GetParam())};
  }
};

INSTANTIATE_TEST_SUITE_P(, Sequences, ::testing::Combine(every_state(), ::testing::Bool()));

TEST_P(Sequences, GiveTheSameBitsTogetherAsAlone) {
  on_coordinator(loading(), [](Coordinator& model) {
    const std::array texts{model.alone(0, 200), model.alone(1, 200), model.alone(2, 200)};
    EXPECT_NE(texts[0][0], texts[1][0]);
    EXPECT_EQ(model.step({{0, 0, {0, 63}}, {1, 1, {0, 70}, 0}, {2, 2, {0, 2}, 2}}),
              (Logits{texts[0][62], texts[2][0], texts[2][1]}));
    EXPECT_EQ(model.step({{2, 2, {2, 130}}, {0, 0, {63, 64}}, {1, 1, {70, 71}}}),
              (Logits{texts[2][129], texts[0][63], texts[1][70]}));
    EXPECT_EQ(model.step({{0, 0, {64, 65}}, {1, 1, {71, 72}}, {2, 2, {130, 131}}}),
              (Logits{texts[0][64], texts[1][71], texts[2][130]}));
  });
}

TEST_P(Sequences, TakeBackRevocableTokens) {
  on_coordinator(loading(), [](Coordinator& model) {
    const Logits text = model.alone(0, 150);
    model.step({{0, 0, {0, 2}, 0, 16}, {1, 0, {0, 100}}});
    // Sequence 0 loses one of a draft's tokens, and sequence 1 all of them.
    model.step({{0, 1, {2, 3}, 0, 2}, {1, 1, {100, 116}, 0, 16}});
    EXPECT_EQ(model.step({{0, 0, {2, 140}, 1, 9}, {1, 0, {100, 101}}}), (Logits{text[139], text[100]}));
    // A drafter runs its tokens one by one.
    for (uint32_t drafted = 1; drafted <= 5; ++drafted)
      model.step({{1, drafted / 3, {100 + drafted, 101 + drafted}, 1, drafted}});
    model.step({{0, 0, {135, 135}, 0}});
    EXPECT_EQ(model.step({{1, 0, {103, 150}}, {0, 0, {131, 132}}}), (Logits{text[149], text[131]}));
  });
}

TEST_P(Sequences, AStepThatCannotRunIsRefusedAndChangesNothing) {
  on_coordinator(loading(), [](Coordinator& model) {
    const Logits text = model.alone(0, 201);
    model.step({{0, 0, {0, 200}}});
    const auto refused = [&](const std::vector<Part>& parts) { return refusal([&] { model.step(parts); }); };
    EXPECT_THAT(refused({{1, 0, {0, 201}}}), HasSubstr("401 tokens exceed the context of 400"));
    EXPECT_THAT(refused({{0, 0, {0, 301}}}), HasSubstr("exceeds the limit of 300"));
    EXPECT_THAT(refused({{0, 0, {201, 202}}}), HasSubstr("at position 201"));
    EXPECT_THAT(refused({{3, 0, {0, 1}}}), HasSubstr("sequence 3"));
    EXPECT_THAT(refused({{1, 0, {0, 1}}, {1, 0, {0, 1}}}), HasSubstr("twice"));
    EXPECT_THAT(refused({{1, 0, {0, 20}, 1, 17}}), HasSubstr("limit of 16"));
    if (loading().state != State::kKeysAndValues && loading().state != State::kSparseLatents) {
      EXPECT_THAT(refused({{0, 0, {199, 200}}}), HasSubstr("restore a snapshot"));
    }
    EXPECT_EQ(model.step({{0, 0, {200, 201}}}), Logits{text[200]});
  });
}

class LongSequences : public ::testing::TestWithParam<State> {};

INSTANTIATE_TEST_SUITE_P(, LongSequences, every_state());

// Past 1024 positions for each token, ranks that share a cache divide the reading of it.
TEST_P(LongSequences, DecodeToTheBitsOfPrefill) {
  on_coordinator(
      {.state = GetParam(), .reach = 1030, .context = 2400, .step_tokens = 2200}, [](Coordinator& model) {
        const std::array texts{model.alone(0, 2115), model.alone(1, 1202)};
        model.step({{0, 0, {0, 1087}, 0}, {1, 1, {0, 1100}, 0}});
        EXPECT_EQ(model.step({{1, 1, {1100, 1101}}, {0, 0, {1087, 1088}}}),
                  (Logits{texts[1][1100], texts[0][1087]}));
        model.step({{0, 0, {1088, 2111}, 0}, {1, 1, {0, 9}, 0}});
        EXPECT_EQ(model.step({{0, 0, {2111, 2113}, 2}}), (Logits{texts[0][2111], texts[0][2112]}));
        EXPECT_EQ(model.step({{1, 1, {9, 10}}, {0, 0, {2113, 2114}}}), (Logits{texts[1][9], texts[0][2113]}));
      });
}

TEST(WholeCaches, RewindAnywhereAndHandTheirPagesOn) {
  for (const State state : {State::kKeysAndValues, State::kSparseLatents}) {
    on_coordinator({state}, [](Coordinator& model) {
      const std::array texts{model.alone(0, 200), model.alone(1, 300)};
      model.step({{0, 0, {0, 10}}, {1, 2, {0, 290}}});
      model.step({{0, 2, {10, 110}}});
      // The cache is full, and the first run needs what the last ones give up.
      EXPECT_EQ(model.step({{2, 1, {0, 260}}, {0, 0, {10, 40}}, {1, 2, {}, 0}}),
                (Logits{texts[1][259], texts[0][39]}));
    });
  }
}

}  // namespace
}  // namespace numoe::testing
