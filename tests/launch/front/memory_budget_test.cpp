#include "launch/front/memory_budget.h"

#include <gmock/gmock.h>

#include "base/units.h"

namespace numoe::launch {
namespace {

FrontHost host_of_one_node() {
  FrontHost host{{}, {16 * kMiB}, 0};
  host.topology.nodes[0] = {256 * kMiB, 64 * kMiB};
  host.topology.free_bytes = 64 * kMiB;
  return host;
}

class Budget : public ::testing::Test {
 protected:
  HostedModel& add(uint64_t mebibytes, HostedModel::Phase phase = HostedModel::Phase::kUnloaded) {
    HostedModel& model = models.emplace_back(CatalogEntry());
    model.demand = {"", 1, mebibytes * kMiB, 131072, 8 * kMiB};
    model.nodes = {0};
    model.replicas.emplace_back();
    model.phase = phase;
    model.allowance = budget.allowance(model);
    return model;
  }

  std::deque<HostedModel> models;
  MemoryBudget budget{host_of_one_node(), models};
};

TEST_F(Budget, UnloadsNothingForAModelThatCannotFitAnyway) {
  const HostedModel& loaded = add(20, HostedModel::Phase::kLoaded);
  EXPECT_THAT(budget.in_the_way(add(50)), ::testing::ElementsAre(&loaded));
  EXPECT_THAT(budget.in_the_way(add(70)), ::testing::IsEmpty());
}

TEST_F(Budget, FollowsWhatOtherProgramsTakeAndGiveBack) {
  add(20, HostedModel::Phase::kLoaded);
  const HostedModel& large = add(70);
  budget.note_free_memory(80 * kMiB);
  EXPECT_THAT(budget.in_the_way(large), ::testing::SizeIs(1));
  budget.note_free_memory(200 * kMiB);
  EXPECT_THAT(budget.in_the_way(large), ::testing::IsEmpty());
  budget.note_free_memory(kMiB);
  EXPECT_THAT(budget.in_the_way(add(50)), ::testing::IsEmpty());
  EXPECT_THAT(budget.in_the_way(add(20)), ::testing::SizeIs(1));
}

TEST_F(Budget, LeavesAModelRoomForCachesHoweverManyOthersAreListed) {
  for (int count = 0; count < 10; ++count) add(9);
  // Of the 55 MiB beside its weights, three others get 27, and the four share the rest.
  EXPECT_NEAR(static_cast<double>(budget.allowance(models[0]).bytes) / kMiB, 9 + 28.0 / 4, 1);
}

TEST_F(Budget, UnloadsNoLargeModelToGiveItsCardToASmallOne) {
  for (const uint64_t mebibytes : {20U, 2U, 11U}) {
    HostedModel& model = add(mebibytes);
    model.seat.cards = {0};
    model.was_dealt_cards = true;
  }
  models[0].phase = HostedModel::Phase::kLoaded;
  EXPECT_THAT(budget.in_the_way(models[1]), ::testing::IsEmpty());
  EXPECT_THAT(budget.in_the_way(models[2]), ::testing::ElementsAre(&models[0]));
}

}  // namespace
}  // namespace numoe::launch
