#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "base/error.h"
#include "engine/rank/rank.h"
#include "tests/support/mpi_world.h"
#include "tests/support/small_models.h"
#include "tests/support/temporary_folder.h"

namespace numoe::testing {

using Logits = std::vector<std::vector<float>>;

/// Some positions of one of many made-up texts.
struct Part {
  uint32_t sequence;
  size_t text;
  Range positions;
  uint32_t outputs = 1;
  uint32_t revocable = 0;
};

struct Loading {
  State state;
  size_t reach = 37;
  bool on_coordinator = false;
  size_t context = 400;
  uint32_t step_tokens = 300;
  std::string cache_type = "f16";
  std::string kernels = {};
  uint32_t gpu_layers = 0;
  bool splits_by_layer = false;  ///< With two ranks to a host.
};

/// Drives the ranks by hand.
class Coordinator {
 public:
  explicit Coordinator(engine::Rank& ranks) : ranks_(ranks) {}

  engine::Rank* operator->() { return &ranks_; }

  void load(const Loading& loading) {
    static const TemporaryFolder kFolder;  // Shared, since writing a model takes longer than a test.
    const std::filesystem::path path =
        kFolder / fmt::format("{}-{}.gguf", static_cast<int>(loading.state), loading.reach);
    if (!std::filesystem::exists(path)) write_small_model(loading.state, loading.reach, path);
    control::Load load;
    load.set_model_path(path);
    load.set_attention_on_coordinator(loading.on_coordinator);
    load.set_whole_experts(loading.on_coordinator);
    load.set_context(loading.context);
    load.set_instruction_set(loading.kernels);
    load.set_max_sequences(3);
    load.set_max_step_tokens(loading.step_tokens);
    load.set_key_type(engine::cache_type(loading.cache_type).id);
    load.set_value_type(engine::cache_type(loading.cache_type).id);
    if (loading.splits_by_layer) {
      load.set_ranks_per_host(2);
      load.set_teams(static_cast<uint32_t>(ceil_div(world().size(), 2)));
    }
    if (loading.gpu_layers != 0) load.mutable_gpu()->add_cards()->set_layers(loading.gpu_layers);
    ranks_.load(load);
  }

  Logits step(const std::vector<Part>& parts) {
    control::Step step;
    for (const Part& part : parts) {
      control::Step::Run& run = *step.add_runs();
      run.set_sequence(part.sequence);
      run.set_position(part.positions.begin);
      run.set_outputs(part.outputs);
      run.set_revocable(part.revocable);
      for (size_t i = part.positions.begin; i < part.positions.end; ++i) {
        run.add_tokens(static_cast<uint32_t>((i * i + 101 * part.text) % kVocabulary));
      }
    }
    const backend::Rows rows = ranks_.step(step);
    Logits logits;
    for (size_t row = 0; row < rows.count; ++row) logits.emplace_back(rows[row].begin(), rows[row].end());
    return logits;
  }

  /// The logits of every position of a text that runs alone.
  Logits alone(size_t text, uint32_t length) {
    Logits logits = step({{0, text, {0, length}, length}});
    step({{0, text, {}, 0}});
    return logits;
  }

 private:
  engine::Rank& ranks_;
};

/// Runs `test` on rank 0, while the others follow.
inline void on_coordinator(const Loading& loading, const std::function<void(Coordinator&)>& test) {
  engine::Rank rank(world());
  if (world().rank() != 0) {
    EXPECT_EQ(rank.follow(), 42);
    return;
  }
  Coordinator coordinator(rank);
  // An exception must not leave the others waiting.
  EXPECT_NO_THROW(coordinator.load(loading); test(coordinator));
  rank.shut_down(42);
}

/// The message of the Error that `action` throws, or none.
inline std::string refusal(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

inline auto every_state() { return ::testing::ValuesIn(kStates); }

}  // namespace numoe::testing
