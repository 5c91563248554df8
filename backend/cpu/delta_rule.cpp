#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

void scale_to_length(std::span<float> values, float length) {
  constexpr float kEpsilon = 1e-6F;  // Of the L2 norm. GGUF files have no key for it.
  kernels::scale(values, length / std::sqrt(kernels::dot(values, values.data()) + kEpsilon));
}

const float* projected(const DeltaRule::Projection& projection, const Batch::Run& run, size_t head,
                       size_t position) {
  return position < run.positions.begin
             ? reinterpret_cast<const float*>(projection.earlier.row(run.sequence, head, position))
             : &projection.rows[run.token_at(position)][head * projection.earlier.width];
}

/// The three stages of one DeltaRule. An `entry` is an index into the batch's unsettled positions.
struct DeltaStages {
  const DeltaRule& rule;
  const Batch& batch;
  const kernels::KernelSet& kernels;

  /// Query, key, values, strengths and decays.
  [[nodiscard]] float* convolved(size_t entry, size_t head) const {
    return rule.convolved + ((head - rule.heads.begin) * batch.unsettled.size() + entry) *
                                (rule.head_channels() + rule.head_rates());
  }

  void convolve(size_t entry, size_t head) const {
    const auto [id, position, run] = batch.unsettled[entry];
    const std::span<float> channels{convolved(entry, head), rule.head_channels()};
    std::ranges::fill(channels, 0.0F);
    for (size_t age = 0; age < std::min(rule.taps, position + 1); ++age) {
      const size_t tap = (head - rule.heads.begin + 1) * rule.taps - 1 - age;
      kernels.rows.add_product(channels, &rule.convolution[tap * channels.size()],
                               projected(rule.channels, *run, head, position - age));
    }
    kernels.activate(kernels::Activation::kSilu, channels, nullptr);
    scale_to_length(channels.first(rule.key_size), 1 / std::sqrt(static_cast<float>(rule.key_size)));
    scale_to_length(channels.subspan(rule.key_size, rule.key_size), 1);

    const float* raw = projected(rule.rates, *run, head, position);
    float* rates = channels.data() + channels.size();
    const std::span<float> decays{rates + rule.group, rule.group};
    for (size_t member = 0; member < rule.group; ++member) {
      rates[member] = kernels::sigmoid(raw[member]);
      decays[member] = raw[rule.group + member] + rule.decay_biases[head * rule.group + member];
    }
    kernels.activate(kernels::Activation::kSoftplus, decays, &rule.decay_scales[head * rule.group]);
    kernels.activate(kernels::Activation::kExp, decays, nullptr);
  }

  /// Positions that stay unsettled update a copy of the state, in `spare`.
  void recur(const Batch::Run& run, size_t value_head, size_t strip, float* spare) const {
    const size_t member = value_head % rule.group;
    const Range columns = Range{strip, strip + 1}
                              .scaled(kernels::kDeltaColumns)
                              .overlap({0, rule.value_size})
                              .shifted(2 * rule.key_size + member * rule.value_size);
    float* state =
        reinterpret_cast<float*>(rule.states.row(run.sequence, value_head, 0)) + strip * rule.strip_size();
    if (run.settling.begin == 0) std::fill_n(state, rule.strip_size(), 0.0F);
    size_t entry = run.first_unsettled;
    for (size_t position = run.settling.begin; position < run.positions.end; ++position, ++entry) {
      if (position == run.settling.end) std::copy_n(std::exchange(state, spare), rule.strip_size(), spare);
      float* row = convolved(entry, value_head / rule.group);
      const float* rates = row + rule.head_channels();
      kernels.apply_delta_rule({.state = state,
                                .key_size = rule.key_size,
                                .key = row + rule.key_size,
                                .query = row,
                                .values = {row + columns.begin, columns.size()},
                                .decay = rates[rule.group + member],
                                .strength = rates[member]});
    }
  }

  void finish(size_t entry, size_t head) const {
    const auto [id, position, run] = batch.unsettled[entry];
    if (position < run->positions.begin) return;
    float* answers = convolved(entry, head) + 2 * rule.key_size;
    for (float* own = answers; own < answers + rule.head_values(); own += rule.value_size)
      kernels.rows.rms_norm({own, rule.value_size}, {rule.norm.weight, rule.value_size}, rule.norm.epsilon,
                            own);
    kernels.activate(
        kernels::Activation::kSilu,
        rule.gates[run->token_at(position)].subspan(head * rule.head_values(), rule.head_values()), answers);
    // What a later step may have to replay, and the convolution's window before that.
    if (position + rule.taps - 1 >= run->settling.end)
      rule.channels.earlier.store(run->sequence, head, position,
                                  projected(rule.channels, *run, head, position));
    if (position >= run->settling.end)
      rule.rates.earlier.store(run->sequence, head, position, projected(rule.rates, *run, head, position));
  }
};

}  // namespace

void CpuBackend::apply_delta_rule(const DeltaRule& rule) {
  const DeltaStages stages{rule, *batch_, kernels_};
  const size_t entries = batch_->unsettled.size();
  threads_.for_each(rule.heads.size() * entries, rule.head_channels() * rule.taps, [&](size_t index) {
    stages.convolve(index % entries, rule.heads.begin + index / entries);
  });

  const Range value_heads = rule.heads.scaled(rule.group);
  const size_t strips = rule.strips();
  const size_t state_values = value_heads.size() * strips * rule.strip_size();
  // A state is read and written once in a step, and each token makes four products with each of its values.
  const Work work =
      Work::of_floats(2 * batch_->runs.size() * state_values * sizeof(float), 4 * entries * state_values);
  threads_.run(batch_->runs.size() * strips * value_heads.size(), work, [&](size_t task, size_t thread) {
    // Heads vary fastest, since the strips of one share cache lines of its values.
    const size_t rest = task / value_heads.size();
    stages.recur(batch_->runs[rest / strips], value_heads.begin + task % value_heads.size(), rest % strips,
                 scratch_of(thread));
  });

  threads_.for_each(rule.heads.size() * entries, rule.head_channels(), [&](size_t index) {
    stages.finish(index % entries, rule.heads.begin + index / entries);
  });
}

}  // namespace numoe::backend
