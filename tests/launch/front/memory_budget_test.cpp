#include "launch/front/memory_budget.h"

#include <gmock/gmock.h>

#include <random>

#include "base/units.h"
#include "launch/front/footprint.h"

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
  explicit PaperFront(const node::Topology& topology = with_free(64, 64, 128), size_t most_loaded = 0)
      : host{topology, {16 * kMiB, 80 * kMiB}, most_loaded}, budget(host, models) {}

  HostedModel& add(uint64_t weight_mebibytes, uint64_t cache_mebibytes = 8,
                   std::vector<unsigned> nodes = {0}) {
    HostedModel& model = models.emplace_back(CatalogEntry());
    const uint64_t weights = weight_mebibytes * kMiB;
    model.demand = {"", "file", 1, 10, 1, weights, weights, weights / 4, 131072, cache_mebibytes * kMiB};
    model.nodes = std::move(nodes);
    model.replicas.emplace_back();
    update_footprints(host, models);
    return model;
  }

  void deal_card(HostedModel& model, uint32_t card) {
    model.seat.cards = {card};
    model.was_dealt_cards = true;
    update_footprints(host, models);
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
    for (Replica& replica : model.replicas) replica.state = Replica::State::kReady;
    return unloaded;
  }

  size_t use_each() {
    size_t unloaded = 0;
    for (HostedModel& model : models) unloaded += use(model);
    return unloaded;
  }

  FrontHost host;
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

/// Adds models whose least needs fit together. A third of them span both nodes, of 100 MiB each.
void add_models_that_fit(PaperFront& front, std::mt19937& random, double limit) {
  std::array<double, 2> least{};
  for (int tries = 0; tries < 6; ++tries) {
    const auto nodes = std::array<std::vector<unsigned>, 3>{{{0}, {1}, {0, 1}}}[random() % 3];
    const uint64_t weights = 1 + random() % (70 * nodes.size());
    const uint64_t quarter_of_cache = 1 + random() % 15;
    std::array more = least;
    // Its earlier prompts get 2% of its weights.
    const double bytes = 1.02 * static_cast<double>(weights) + static_cast<double>(quarter_of_cache);
    for (const unsigned node : nodes) more[node] += bytes / static_cast<double>(nodes.size());
    if (std::max(more[0], more[1]) > 99.99 || more[0] + more[1] > limit - 0.01) continue;
    least = more;
    front.add(weights, 4 * quarter_of_cache, nodes);
  }
}

TEST(Budget, ModelsThatFitTogetherEndUpLoadedTogether) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const uint64_t limit = 100 + random() % 101;
    PaperFront front(with_free(100, 100, limit));
    add_models_that_fit(front, random, static_cast<double>(limit));
    for (size_t round = 0; round < front.models.size(); ++round) front.use_each();
    ASSERT_EQ(front.use_each(), 0);
    std::array<uint64_t, 2> taken{};
    for (const HostedModel& model : front.models) {
      for (const unsigned node : model.nodes) taken[node] += model.allowance.bytes / model.nodes.size();
    }
    ASSERT_LE(std::max(taken[0], taken[1]), 100 * kMiB);
    ASSERT_LE(taken[0] + taken[1], limit * kMiB);
  }
}

TEST(Budget, ModelsThatLoadAtTheStartUnloadNoneOfEachOther) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const uint64_t limit = 100 + random() % 101;
    PaperFront front(with_free(100, 100, limit));
    add_models_that_fit(front, random, static_cast<double>(limit));
    for (HostedModel& model : front.models) model.entry.loads_at_start = true;
    ASSERT_EQ(front.use_each(), 0);
  }
}

TEST(Budget, UnloadsNoModelInVain) {
  PaperFront front(with_free(100, 0, 100));
  front.add(4, 2).entry.loads_at_start = true;
  front.add(60);
  EXPECT_EQ(front.use_each(), 0);
  EXPECT_THAT(front.in_the_way(front.add(60)), ElementsAre(&front.models[1]));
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
  EXPECT_THAT(front.budget.shortage(front.add(150, 8, {1})), IsEmpty());
}

TEST(Budget, RefusesNoModelOnceAnotherProgramHasGivenItsMemoryBack) {
  PaperFront front(with_free(100, 0, 100));
  HostedModel& loaded = front.add(20, 24);
  front.use(loaded);
  const HostedModel& large = front.add(85);
  // The first has filled its KV cache.
  front.budget.note_memory(with_free(100 - 44 - 40, 0, 100 - 44 - 40), {});
  EXPECT_THAT(front.budget.shortage(large), ::testing::Not(IsEmpty()));
  front.budget.note_memory(with_free(100 - 44, 0, 100 - 44), {});
  EXPECT_THAT(front.budget.shortage(large), IsEmpty());
  EXPECT_THAT(front.budget.shortage(front.add(101)), ::testing::Not(IsEmpty()));
}

TEST(Budget, TakesNoWeightsForGrantedThatAReplicaHasYetToLoad) {
  PaperFront front(with_free(100, 0, 100));
  HostedModel& replicated = front.add(15);
  replicated.replicas.resize(3);
  front.use(replicated);
  replicated.replicas[1].state = replicated.replicas[2].state = Replica::State::kLoading;
  front.budget.note_memory(with_free(85, 0, 85), {});
  EXPECT_THAT(front.in_the_way(front.add(40, 4)), ElementsAre(&replicated));
}

TEST(Budget, FitsTheContextsOfAllReplicas) {
  PaperFront front(with_free(60, 0, 60));
  HostedModel& model = front.add(12, 20);
  model.replicas.resize(4);
  const Allowance allowance = front.budget.allowance(model);
  // Each has 15 MiB, which leaves 2.76 for a cache of 160 bytes a token.
  EXPECT_THAT(allowance.context, ::testing::AllOf(::testing::Le(18087), ::testing::Gt(18087 / 4 * 3)));
  EXPECT_THAT(words_of(allowance.settings), ::testing::Contains(std::to_string(allowance.context)));
}

TEST(Budget, LeavesATightModelRoomForCheckpoints) {
  PaperFront front(with_free(256, 0, 256));
  EXPECT_THAT(words_of(front.budget.allowance(front.add(250, 40)).settings), ElementsAre("--cache-ram", "5"));
}

TEST(Budget, LeavesRoomForTheKeptWeightsOfAModelThatMustMakeWay) {
  PaperFront front(with_free(100, 0, 100), 1);
  for (const char* name : {"first", "second"}) {
    HostedModel& model = front.add(35, 20);
    model.entry.options.engine.keeps_weights = true;
    model.demand->kept_name = name;
  }
  front.use(front.models[0]);
  EXPECT_EQ(front.use(front.models[1]), 1);
  EXPECT_LE(front.models[1].allowance.bytes, (100 - 35) * kMiB);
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
  // Each needs 11.18 MiB. Half of the rest holds two others, and the three share what then remains.
  EXPECT_NEAR(static_cast<double>(front.budget.allowance(front.models[0]).bytes) / kMiB,
              9.18 + 8 + (64 - 3 * 11.18) / 3 / 4, 0.01);
}

TEST(Budget, UnloadsNoLargeModelToGiveItsCardToASmallOne) {
  PaperFront front;
  for (const uint64_t mebibytes : {20U, 2U, 11U}) front.deal_card(front.add(mebibytes), 0);
  front.use(front.models[0]);
  EXPECT_THAT(front.in_the_way(front.models[1]), IsEmpty());
  EXPECT_THAT(front.in_the_way(front.models[2]), ElementsAre(&front.models.front()));
}

TEST(Budget, UnloadsNoModelFromACardInVain) {
  PaperFront front(with_free(256, 0, 256));
  for (const uint64_t mebibytes : {2U, 40U, 40U, 100U, 2U}) front.deal_card(front.add(mebibytes), 1);
  front.use(front.models[0]);
  EXPECT_EQ(front.use(front.models[1]), 0);
  EXPECT_THAT(front.in_the_way(front.models[2]), ElementsAre(&front.models[1]));
  // The largest fills the card, so the small ones gain nothing by taking turns.
  front.use(front.models[3]);
  front.use(front.models[0]);
  EXPECT_THAT(front.in_the_way(front.models[4]), IsEmpty());
}

TEST(Budget, ChargesTheHostForACacheThatACardHasNoRoomFor) {
  PaperFront front(with_free(256, 0, 256));
  HostedModel& large = front.add(60);
  HostedModel& small = front.add(4);
  for (HostedModel& model : front.models) front.deal_card(model, 0);
  // A quarter of the first one's weights and of its cache need 17 MiB of the card's 16.
  EXPECT_EQ(large.footprint.token_bytes, 64);
  EXPECT_EQ(front.budget.allowance(large).context, 32768);
  EXPECT_FALSE(front.budget.allowance(large).shortens_context);
  EXPECT_EQ(small.footprint.token_bytes, 64);
  EXPECT_EQ(front.budget.allowance(small).context, 131072);
}

TEST(Budget, ChargesTheHostNothingThatLiesOnACard) {
  PaperFront front(with_free(30, 0, 30));
  HostedModel& large = front.add(40, 32);
  front.deal_card(large, 1);
  front.add(10, 4);
  EXPECT_EQ(front.use_each(), 0);
  EXPECT_THAT(words_of(large.allowance.settings), ::testing::Not(::testing::Contains("--ctx-size")));

  large.entry.options.engine.gpu.all_experts_on_cpus = true;
  front.deal_card(large, 1);
  EXPECT_EQ(large.footprint.fixed_bytes, 40 * kMiB);
  EXPECT_EQ(large.footprint.token_bytes, 0);
  large.entry.options.engine.gpu.layers = 9;
  front.deal_card(large, 1);
  EXPECT_EQ(large.footprint.token_bytes, 256);
}

}  // namespace
}  // namespace numoe::launch
