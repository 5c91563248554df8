#include "tests/support/gpu_test.h"
#include "tests/support/stepping.h"

namespace numoe::testing {
namespace {

class GpuSequences : public GpuTest<std::tuple<State, uint32_t, const char*>> {
 protected:
  static Loading on_cpus() {
    return {.state = std::get<State>(GetParam()),
            .step_tokens = 90,
            .cache_type = std::get<const char*>(GetParam()),
            .kernels = "portable"};
  }
  static Loading on_gpu() {
    Loading loading = on_cpus();
    loading.gpu_layers = std::get<uint32_t>(GetParam());
    return loading;
  }
};

INSTANTIATE_TEST_SUITE_P(, GpuSequences,
                         ::testing::Values(std::tuple(State::kKeysAndValues, 2, "bf16"),
                                           std::tuple(State::kKeysAndValues, 1, "f32"),
                                           std::tuple(State::kWindow, 2, "bf16"),
                                           std::tuple(State::kSparseLatents, 2, "bf16"),
                                           std::tuple(State::kRecurrent, 2, "bf16"),
                                           std::tuple(State::kCompressed, 2, "f32")));

TEST_P(GpuSequences, ShareStepsAndRewindWithTheBitsOfTheCpus) {
  on_coordinator(on_cpus(), [](Coordinator& model) {
    const auto run = [&] {
      return std::array{model.step({{0, 0, {0, 63}}, {1, 1, {0, 20}, 0}, {2, 2, {0, 2}, 2}}),
                        model.step({{2, 2, {2, 5}}, {1, 1, {20, 100}, 9, 5}, {0, 0, {63, 64}}}),
                        model.step({{0, 0, {64, 65}}, {1, 0, {97, 98}}, {2, 2, {5, 6}}}),
                        model.step({{1, 1, {98, 140}, 0}, {0, 0, {}, 0}}), model.step({{1, 1, {140, 141}}})};
    };
    const auto expected = run();
    model.load(on_gpu());
    EXPECT_EQ(run(), expected);
  });
}

TEST_P(GpuSequences, HaveTheSnapshotsOfTheCpus) {
  on_coordinator(on_cpus(), [](Coordinator& model) {
    const auto save = [&] {
      model.step({{0, 0, {0, 70}, 0}, {1, 1, {0, 3}, 0}});
      model.step({{0, 0, {70, 150}, 0}});
      return model->save(0);
    };
    const engine::Snapshot of_cpus = save();
    const Logits next = model.step({{0, 0, {150, 151}}});
    model.load(on_gpu());
    EXPECT_TRUE(save().rows == of_cpus.rows);
    model->restore(2, of_cpus);
    EXPECT_EQ(model.step({{2, 0, {150, 151}}}), next);
  });
}

}  // namespace
}  // namespace numoe::testing
