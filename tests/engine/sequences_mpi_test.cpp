#include <gmock/gmock.h>

#include <functional>

#include "base/error.h"
#include "engine/rank.h"
#include "launch/synth/random_model.h"
#include "tests/support/mpi_world.h"
#include "tests/support/temporary_folder.h"

namespace numoe::engine {
namespace {

using Logits = std::vector<std::vector<float>>;

constexpr size_t kVocabulary = 300;
constexpr size_t kContext = 400;

void write_model(const std::filesystem::path& path) {
  launch::RandomModel model(kernels::kQ8Format, 1);
  model.writer().add_string("general.architecture", "qwen3moe");
  const std::map<std::string, size_t> counts{{"block_count", 2},          {"embedding_length", 128},
                                             {"attention.head_count", 8}, {"expert_count", 9},
                                             {"expert_used_count", 2},    {"attention.head_count_kv", 2}};
  for (const auto& [key, count] : counts) model.writer().add_count("qwen3moe." + key, count);
  model.writer().add_float("qwen3moe.attention.layer_norm_rms_epsilon", 1e-6);
  model.add_embedding("token_embd.weight", {128, kVocabulary});
  model.add_constant("output_norm.weight", 128, 1);
  for (const std::string layer : {"blk.0.", "blk.1."}) {
    for (const char* name : {"attn_norm", "ffn_norm"}) model.add_constant(layer + name + ".weight", 128, 1);
    for (const char* name : {"attn_q", "attn_output"}) model.add_matrix(layer + name + ".weight", {128, 128});
    for (const char* name : {"attn_k", "attn_v"}) model.add_matrix(layer + name + ".weight", {128, 32});
    for (const char* name : {"gate", "up", "down"})
      model.add_matrix(layer + "ffn_" + name + "_exps.weight", {128, 128, 9});
    model.add_router(layer + "ffn_gate_inp.weight", {128, 9});
  }
  model.writer().write(path);
}

/// Some positions of one of many made-up texts.
struct Part {
  uint32_t sequence;
  size_t text;
  Range positions;
  uint32_t outputs = 1;
};

class Coordinator {
 public:
  Coordinator(Rank& ranks, bool other_placement) : ranks_(ranks) {
    write_model(folder_ / "model.gguf");
    control::Load load;
    load.set_model_path(folder_ / "model.gguf");
    load.set_attention_on_coordinator(other_placement);
    load.set_whole_experts(other_placement);
    load.set_context(kContext);
    load.set_max_sequences(3);
    load.set_max_step_tokens(300);
    load.set_key_type("f16");
    load.set_value_type("f16");
    ranks.load(load);
  }

  Logits step(const std::vector<Part>& parts) {
    control::Step step;
    for (const Part& part : parts) {
      control::Step::Run& run = *step.add_runs();
      run.set_sequence(part.sequence);
      run.set_position(part.positions.begin);
      run.set_outputs(part.outputs);
      for (size_t i = part.positions.begin; i < part.positions.end; ++i) {
        run.add_tokens(static_cast<uint32_t>((i * i + 101 * part.text) % kVocabulary));
      }
    }
    const Rows rows = ranks_.step(step);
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
  Rank& ranks_;
  testing::TemporaryFolder folder_;
};

class Sequences : public ::testing::TestWithParam<bool> {
 protected:
  static void on_coordinator(const std::function<void(Coordinator&)>& test) {
    Rank rank(testing::world());
    if (testing::world().rank() != 0) {
      EXPECT_EQ(rank.follow(), 42);
      return;
    }
    Coordinator coordinator(rank, GetParam());
    test(coordinator);
    rank.shut_down(42);
  }
};

INSTANTIATE_TEST_SUITE_P(, Sequences, ::testing::Bool());

TEST_P(Sequences, GiveTheSameBitsTogetherAsAlone) {
  on_coordinator([](Coordinator& model) {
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

TEST_P(Sequences, RewindAndHandTheirPagesOn) {
  on_coordinator([](Coordinator& model) {
    const std::array texts{model.alone(0, 200), model.alone(1, 300)};
    model.step({{0, 0, {0, 10}}, {1, 2, {0, 290}}});
    model.step({{0, 2, {10, 110}}});
    // The cache is full, and the first run needs what the last ones give up.
    EXPECT_EQ(model.step({{2, 1, {0, 260}}, {0, 0, {10, 40}}, {1, 2, {}, 0}}),
              (Logits{texts[1][259], texts[0][39]}));
  });
}

TEST_P(Sequences, AStepThatCannotRunIsRefusedAndChangesNothing) {
  on_coordinator([](Coordinator& model) {
    const Logits text = model.alone(0, 201);
    model.step({{0, 0, {0, 200}}});
    const auto refusal = [&](const std::vector<Part>& parts) -> std::string {
      try {
        model.step(parts);
        return "";
      } catch (const Error& error) {
        return error.what();
      }
    };
    using ::testing::HasSubstr;
    EXPECT_THAT(refusal({{1, 0, {0, 201}}}), HasSubstr("401 tokens exceed the context of 400"));
    EXPECT_THAT(refusal({{0, 0, {0, 301}}}), HasSubstr("exceeds the limit of 300"));
    EXPECT_THAT(refusal({{0, 0, {201, 202}}}), HasSubstr("at position 201"));
    EXPECT_THAT(refusal({{3, 0, {0, 1}}}), HasSubstr("sequence 3"));
    EXPECT_THAT(refusal({{1, 0, {0, 1}}, {1, 0, {0, 1}}}), HasSubstr("twice"));
    EXPECT_EQ(model.step({{0, 0, {200, 201}}}), Logits{text[200]});
  });
}

}  // namespace
}  // namespace numoe::engine
