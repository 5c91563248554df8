#include "launch/front/memory_budget.h"

#include <gmock/gmock.h>

#include <random>

#include "base/units.h"

namespace numoe::launch {
namespace {

using Phase = HostedModel::Phase;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

node::Topology with_free(uint64_t first_node, uint64_t second_node, uint64_t host) {
  return {.cores = {},
          .nodes = {{0, {256 * kMiB, first_node * kMiB}}, {1, {256 * kMiB, second_node * kMiB}}},
          .free_bytes = host * kMiB};
}

/// A front without children. Each model's context is four times the least that it would share a host with.
struct PaperFront {
  explicit PaperFront(const node::Topology& host = with_free(64, 64, 128))
      : budget({host, {16 * kMiB}, 0}, models) {}

  HostedModel& add(uint64_t weight_mebibytes, uint64_t cache_mebibytes = 8, unsigned node = 0) {
    HostedModel& model = models.emplace_back(CatalogEntry());
    model.demand = {"", "file", 1, weight_mebibytes * kMiB, 131072, cache_mebibytes * kMiB};
    model.nodes = {node};
    model.replicas.emplace_back();
    return model;
  }

  std::vector<const HostedModel*> in_the_way(HostedModel& model) const {
    model.allowance = budget.allowance(model);
    return budget.in_the_way(model);
  }

  /// Returns how many models were unloaded for it.
  size_t use(HostedModel& model) {
    const size_t unloaded = model.holds_memory() ? 0 : load(model);
    model.last_use = ++uses;
    return unloaded;
  }

  size_t load(HostedModel& model) {
    size_t unloaded = 0;
    for (auto others = in_the_way(model); !others.empty(); others = budget.in_the_way(model), ++unloaded) {
      const HostedModel* idlest = std::ranges::min(others, {}, &HostedModel::last_use);
      for (HostedModel& other : models) other.phase = &other == idlest ? Phase::kUnloaded : other.phase;
    }
    model.phase = Phase::kLoaded;
    model.replicas[0].state = Replica::State::kReady;
    return unloaded;
  }

  size_t use_each() {
    size_t unloaded = 0;
    for (HostedModel& model : models) unloaded += use(model);
    return unloaded;
  }

  std::deque<HostedModel> models;
  MemoryBudget budget;
  uint64_t uses = 0;
};

TEST(Budget, KeepsALargeModelLoadedBesideASmallOne) {
  PaperFront front(with_free(100, 0, 100));
  front.add(60, 8);
  front.add(15, 4);
  EXPECT_EQ(front.use_each(), 0);
  for (const HostedModel& model : front.models) EXPECT_EQ(model.allowance.context, 131072);
}

TEST(Budget, ModelsThatFitTogetherEndUpLoadedTogether) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const uint64_t limit = 100 + random() % 101;
    PaperFront front(with_free(100, 100, limit));
    std::array<uint64_t, 2> least{};
    for (int tries = 0; tries < 6; ++tries) {
      const uint64_t weights = 1 + random() % 70;
      const uint64_t quarter_of_cache = 1 + random() % 15;
      const unsigned node = random() % 2;
      const uint64_t bytes = weights + quarter_of_cache;
      if (least[node] + bytes > 100 || least[0] + least[1] + bytes > limit) continue;
      least[node] += bytes;
      front.add(weights, 4 * quarter_of_cache, node);
    }
    for (size_t round = 0; round < front.models.size(); ++round) front.use_each();
    ASSERT_EQ(front.use_each(), 0);
    std::array<uint64_t, 2> taken{};
    for (const HostedModel& model : front.models) taken[model.nodes[0]] += model.allowance.bytes;
    ASSERT_LE(std::max(taken[0], taken[1]), 100 * kMiB);
    ASSERT_LE(taken[0] + taken[1], limit * kMiB);
  }
}

TEST(Budget, KnowsAModelThatCannotFitEvenAlone) {
  PaperFront front;
  front.use(front.add(20));
  EXPECT_THAT(front.budget.shortage(front.add(50)), IsEmpty());
  EXPECT_THAT(front.budget.shortage(front.add(70)), ::testing::HasSubstr("needs 70.0 MiB"));
}

TEST(Budget, FollowsWhatOtherProgramsTakeAndGiveBackOnEachNode) {
  PaperFront front;
  HostedModel& loaded = front.add(20);
  front.use(loaded);
  HostedModel& large = front.add(60);
  front.budget.note_memory(with_free(44, 1, 45), {});
  EXPECT_THAT(front.budget.shortage(large), IsEmpty());
  EXPECT_THAT(front.in_the_way(large), ElementsAre(&loaded));
  front.budget.note_memory(with_free(200, 1, 201), {});
  EXPECT_THAT(front.in_the_way(large), IsEmpty());
  front.budget.note_memory(with_free(1, 200, 201), {});
  EXPECT_THAT(front.budget.shortage(large), ::testing::Not(IsEmpty()));
  EXPECT_THAT(front.budget.shortage(front.add(150, 8, 1)), IsEmpty());
}

TEST(Budget, CountsTheKeptWeightsOfOneFileOnce) {
  PaperFront front;
  for (int section = 0; section < 2; ++section) front.add(40).entry.options.engine.keeps_weights = true;
  front.budget.note_memory(with_free(24, 64, 88),
                           {{{"file", 0, 0, 0, 1, {0}}, 0, 0, 40 * kMiB, true, false}});
  HostedModel& small = front.add(5);
  EXPECT_THAT(front.in_the_way(small), IsEmpty());
  EXPECT_THAT(front.in_the_way(front.add(30)), ElementsAre(&front.models.front()));

  front.use(front.models[0]);
  front.models[0].replicas[0].state = Replica::State::kLoading;
  EXPECT_THAT(front.in_the_way(small), IsEmpty());
}

TEST(Budget, LeavesAModelRoomForCachesHoweverManyOthersAreListed) {
  PaperFront front;
  for (int count = 0; count < 10; ++count) front.add(9);
  // Each needs 11 MiB. Of the 53 beside that, half holds two others, and the three share the other 31.
  EXPECT_NEAR(static_cast<double>(front.budget.allowance(front.models[0]).bytes) / kMiB, 9 + 8 + 31.0 / 3 / 4,
              0.01);
}

TEST(Budget, UnloadsNoLargeModelToGiveItsCardToASmallOne) {
  PaperFront front;
  for (const uint64_t mebibytes : {20U, 2U, 11U}) {
    HostedModel& model = front.add(mebibytes);
    model.seat.cards = {0};
    model.was_dealt_cards = true;
  }
  front.use(front.models[0]);
  EXPECT_THAT(front.in_the_way(front.models[1]), IsEmpty());
  EXPECT_THAT(front.in_the_way(front.models[2]), ElementsAre(&front.models.front()));
}

}  // namespace
}  // namespace numoe::launch
