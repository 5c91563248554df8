#include "tests/support/stepping.h"

namespace numoe::testing {
namespace {

using engine::Snapshot;
using ::testing::HasSubstr;

class Snapshots : public ::testing::TestWithParam<State> {};

INSTANTIATE_TEST_SUITE_P(, Snapshots, every_state());

TEST_P(Snapshots, HaveTheSameBytesForAnySplitAndRestoreInAnother) {
  on_coordinator({.state = GetParam(), .cache_type = "q8_0"}, [](Coordinator& model) {
    const Logits text = model.alone(0, 160);
    model.step({{1, 1, {0, 70}}, {0, 0, {0, 150}, 1, 5}});
    const Snapshot sharded = model->save(0);

    model.load({.state = GetParam(), .on_coordinator = true, .step_tokens = 50, .cache_type = "q8_0"});
    for (const size_t first : {0U, 50U, 100U}) model.step({{2, 0, {first, first + 50}, 1, 5}});
    const Snapshot on_one_rank = model->save(2);
    EXPECT_TRUE(on_one_rank.rows == sharded.rows);
    model->restore(1, sharded);
    EXPECT_EQ(model.step({{1, 0, {150, 160}}}), Logits{text[159]});

    model.load({.state = GetParam(), .cache_type = "q8_0", .splits_by_layer = true});
    model.step({{2, 0, {0, 150}, 0, 5}});
    EXPECT_TRUE(model->save(2).rows == sharded.rows);
    model.step({{2, 1, {0, 200}}});
    model->restore(2, on_one_rank);
    EXPECT_EQ(model.step({{2, 0, {145, 146}}}), Logits{text[145]});
  });
}

TEST_P(Snapshots, ACheckpointTakesASequenceBackAnyDistance) {
  on_coordinator({.state = GetParam(), .step_tokens = 120}, [](Coordinator& model) {
    const Logits text = model.alone(0, 110);
    model.step({{0, 0, {0, 100}}});
    const Snapshot checkpoint = model->save(0, 100);
    EXPECT_LT(checkpoint.rows.size(), model->save(0).rows.size());
    model.step({{0, 1, {100, 220}}});
    model.step({{0, 1, {220, 340}}});
    model->restore(0, checkpoint);
    EXPECT_EQ(model.step({{0, 0, {100, 110}}}), Logits{text[109]});
  });
}

TEST_P(Snapshots, ThatDoNotFitAreRefusedAndChangeNothing) {
  on_coordinator({.state = GetParam(), .cache_type = "bf16"}, [](Coordinator& model) {
    model.step({{0, 1, {0, 10}}});
    const Snapshot other_type = model->save(0);
    model.load({GetParam()});
    const Logits text = model.alone(0, 251);
    model.step({{0, 0, {0, 250}}});
    Snapshot whole = model->save(0);
    EXPECT_THAT(refusal([&] { model->restore(0, other_type); }), HasSubstr("cache type"));
    EXPECT_THAT(refusal([&] { model->restore(1, whole); }), HasSubstr("exceeds the 150 left"));
    EXPECT_THAT(refusal([&] { model->restore(1, model->save(0, 200)); }),
                HasSubstr("leaves out the first 200"));
    EXPECT_THAT(refusal([&] { model->save(3); }), HasSubstr("no sequence 3"));
    whole.rows.pop_back();
    EXPECT_THAT(refusal([&] { model->restore(0, whole); }), HasSubstr("damaged"));
    EXPECT_EQ(model.step({{0, 0, {250, 251}}}), Logits{text[250]});
  });
}

}  // namespace
}  // namespace numoe::testing
