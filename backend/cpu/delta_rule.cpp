#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

void scale_to_length(std::span<float> values, float length) {
  kernels::scale(values, length / std::sqrt(kernels::dot(values, values.data()) + DeltaRule::kEpsilon));
}

/// The three stages of one DeltaRule. An `entry` is an index into the batch's unsettled positions.
struct DeltaStages {
  const DeltaRule& rule;
  const Batch& batch;
  const kernels::KernelSet& kernels;

  [[nodiscard]] float* convolved(size_t entry, size_t head) const {
    return rule.convolved_row(head, entry, batch.unsettled.size());
  }

  void convolve(size_t entry, size_t head) const {
    const auto [id, position, run] = batch.unsettled[entry];
    const std::span<float> channels{convolved(entry, head), rule.head_channels()};
    std::ranges::fill(channels, 0.0F);
    for (size_t age = 0; age < std::min(rule.taps, position + 1); ++age) {
      for (size_t first = 0; const History& part : rule.channels) {
        kernels.rows.add_product(channels.subspan(first, part.earlier.width), rule.tap(head, age) + first,
                                 part.at(*run, head, position - age));
        first += part.earlier.width;
      }
    }
    kernels.activate(kernels::Activation::kSilu, channels, nullptr);
    scale_to_length(channels.first(rule.key_size), 1 / std::sqrt(static_cast<float>(rule.key_size)));
    scale_to_length(channels.subspan(rule.key_size, rule.key_size), 1);

    float* rates = channels.data() + channels.size();
    for (float* next = rates; const History& part : rule.rates)
      next = std::copy_n(part.at(*run, head, position), part.earlier.width, next);
    kernels.activate(kernels::Activation::kSigmoid, {rates, rule.group}, nullptr);
    find_decays({rates + rule.group, rule.head_decays()}, (head - rule.heads.begin) * rule.head_decays());
  }

  void find_decays(std::span<float> decays, size_t first) const {
    kernels.rows.add_scaled(decays, rule.decay_biases + first, 1);
    if (rule.least_log_decay == 0) {
      kernels.activate(kernels::Activation::kSoftplus, decays, rule.decay_scales + first);
    } else {
      for (size_t i = 0; i < decays.size(); ++i) decays[i] *= -rule.decay_scales[first + i];
      kernels.activate(kernels::Activation::kSigmoid, decays, nullptr);
      kernels::scale(decays, rule.least_log_decay);
    }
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
                                .decay = rule.decays_by_key ? 1 : rates[rule.group + member],
                                .strength = rates[member],
                                .row_decays = rule.decays_by_key ? rates + rule.group : nullptr});
    }
  }

  void finish(size_t entry, size_t head) const {
    const auto [id, position, run] = batch.unsettled[entry];
    if (position < run->positions.begin) return;
    const size_t token = run->token_at(position);
    const size_t size = rule.value_size;
    for (size_t member = 0; member < rule.group; ++member) {
      float* answers = convolved(entry, head) + 2 * rule.key_size + member * size;
      kernels.rows.rms_norm({answers, size}, {rule.norm.weight, size}, rule.norm.epsilon, answers);
      float* out = rule.result(token, head, member);
      std::copy_n(&rule.gates[token][(head * rule.group + member) * size], size, out);
      kernels.activate(rule.gate_activation, {out, size}, answers);
    }
    for (const History& part : rule.channels) part.keep(*run, head, position);
    for (const History& part : rule.rates) part.keep(*run, head, position);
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
