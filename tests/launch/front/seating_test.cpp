#include "launch/front/seating.h"

#include <gmock/gmock.h>

#include "base/units.h"

namespace numoe::launch {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

const Tenant kHuge{.work = 100, .bytes = 350 * kGiB};

std::vector<Seat> seats_on_x3950(const std::vector<Tenant>& tenants,
                                 const std::vector<uint64_t>& cards = {}) {
  return assign_seats(node::Topology::x3950(), tenants, cards, 0);
}

node::Topology part_of(const Seat& seat) { return with_only(node::Topology::x3950(), seat.cpus); }

TEST(Seating, GivesSmallModelsCoresOrNodesByTheirWork) {
  // Of 144 cores, their shares are 124, 17.4 and 2.5.
  const std::vector<Seat> seats =
      seats_on_x3950({kHuge, {.work = 14, .bytes = 30 * kGiB}, {.work = 2, .bytes = kGiB}});
  EXPECT_THAT(part_of(seats[1]).usable_nodes(), ElementsAre(7));
  EXPECT_EQ(part_of(seats[1]).cores.size(), 18);
  EXPECT_THAT(part_of(seats[2]).usable_nodes(), ElementsAre(6));
  EXPECT_EQ(part_of(seats[2]).cores.size(), 2);
  node::CpuList all;
  for (const Seat& seat : seats) all.insert(all.end(), seat.cpus.begin(), seat.cpus.end());
  std::ranges::sort(all);
  EXPECT_EQ(all, node::Topology::x3950().cpus());
}

TEST(Seating, LetsLargeModelsTakeTurnsOnAllCoresUnlessBothAreResident) {
  Tenant resident = kHuge;
  resident.is_resident = true;
  for (const Seat& seat : seats_on_x3950({resident, kHuge, kHuge}))
    EXPECT_EQ(part_of(seat).cores.size(), 144);
  const std::vector<Seat> seats = seats_on_x3950({resident, resident});
  EXPECT_THAT(part_of(seats[0]).usable_nodes(), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(part_of(seats[1]).usable_nodes(), ElementsAre(0, 1, 2, 3));
}

TEST(Seating, GivesNoModelNodesThatCannotHoldIt) {
  const Tenant large{.work = 100, .bytes = 700 * kGiB, .is_resident = true};
  const std::vector<Seat> seats = seats_on_x3950({large, large, {.work = 1, .bytes = kGiB}});
  EXPECT_EQ(seats[0].cpus, seats[1].cpus);
  EXPECT_EQ(part_of(seats[0]).cores.size() + part_of(seats[2]).cores.size(), 144);
}

TEST(Seating, LeavesWhatAModelWasToldToIt) {
  const Tenant told{.work = 1, .bytes = kGiB, .nodes = {0, 3}, .cards = std::vector<uint32_t>{0}};
  const std::vector<Seat> seats = seats_on_x3950({kHuge, told}, {24 * kGiB, 24 * kGiB});
  EXPECT_THAT(part_of(seats[0]).usable_nodes(), ElementsAre(1, 2, 4, 5, 6, 7));
  EXPECT_THAT(seats[0].cards, ElementsAre(1));
  EXPECT_THAT(part_of(seats[1]).usable_nodes(), ElementsAre(0, 3));
}

TEST(Seating, GivesCardsToTheHeaviestUntilTheyHoldIt) {
  const Tenant small{.work = 1, .bytes = kGiB};
  const std::vector<uint64_t> cards(3, 24 * kGiB);
  EXPECT_THAT(seats_on_x3950({kHuge, small}, cards)[1].cards, IsEmpty());
  const std::vector<Seat> seats = seats_on_x3950({{.work = 10, .bytes = 40 * kGiB}, small}, cards);
  EXPECT_THAT(seats[0].cards, ElementsAre(0, 1));
  EXPECT_THAT(seats[1].cards, ElementsAre(2));
}

}  // namespace
}  // namespace numoe::launch
