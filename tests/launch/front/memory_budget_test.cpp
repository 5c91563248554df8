#include "launch/front/memory_budget.h"

#include <gmock/gmock.h>

#include "base/units.h"

namespace numoe::launch {
namespace {

/// One node with 64 MiB, so that the machine that runs the tests has more.
class Budget : public ::testing::Test {
 protected:
  Budget() {
    host.topology.nodes[0] = {64 * kMiB};
    host.topology.free_bytes = 64 * kMiB;
  }

  HostedModel& add(uint64_t mebibytes, HostedModel::Phase phase = HostedModel::Phase::kUnloaded) {
    HostedModel& model = models.emplace_back(CatalogEntry());
    model.demand = {"", 1, mebibytes * kMiB, 131072, 8 * kMiB};
    model.nodes = {0};
    model.replicas.emplace_back();
    model.phase = phase;
    return model;
  }

  FrontHost host{{}, {16 * kMiB}, 0};
  std::deque<HostedModel> models;
  MemoryBudget budget{host, models};
};

TEST_F(Budget, UnloadsNothingForAModelThatCannotFitAnyway) {
  const HostedModel& loaded = add(20, HostedModel::Phase::kLoaded);
  EXPECT_THAT(budget.in_the_way(add(50)), ::testing::ElementsAre(&loaded));
  EXPECT_THAT(budget.in_the_way(add(70)), ::testing::IsEmpty());
}

TEST_F(Budget, LeavesAModelRoomForCachesHoweverManyOthersAreListed) {
  for (int count = 0; count < 10; ++count) add(9);
  // Of the 55 MiB beside its weights, three others get 27, and the four share the rest.
  EXPECT_NEAR(static_cast<double>(budget.allowance(models[0]).bytes) / kMiB, 9 + 28 / 4, 1);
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
