#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/half.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

void apply_norm(const kernels::KernelSet& kernels, const Norm& norm, const float* in, float* out) {
  if (norm.size == 0) return;
  if (norm.bias != nullptr) {
    std::memmove(out, std::exchange(in, out), norm.size * sizeof(float));
    kernels::shift({out, norm.size}, -kernels::sum({out, norm.size}) / static_cast<float>(norm.size));
  }
  kernels.rows.rms_norm({in, norm.size}, {norm.weight, norm.weight != nullptr ? norm.size : 0}, norm.epsilon,
                        out);
  if (norm.bias != nullptr) kernels.rows.add_scaled({out, norm.size}, norm.bias, 1);
}

void transform_head(const kernels::KernelSet& kernels, const HeadTransform& step, const Batch& batch,
                    size_t token, size_t head) {
  const float* in = step.in.row(token) + head * step.in_period;
  float* out = step.out.row(token) + head * step.out_period;
  apply_norm(kernels, step.norm, in, out);
  if (in != out) std::copy(in + step.norm.size, in + step.size, out + step.norm.size);
  if (const Rotary& rope = step.rope; rope.pairs != 0)
    kernels.rows.rotate_pairs(out + rope.first, {rope.rotations + token * rope.pairs, rope.pairs},
                              rope.pairing);
  if (step.cache.heads == 0) return;
  const Batch::Token& place = batch.tokens[token];
  step.cache.store(place.run->sequence, step.cache.first_head + head, place.position, out);
}

}  // namespace

// An input may have an encoding for each of up to four types, each smaller than its floats. The workspace has
// more buffers than that of every input's size.
CpuBackend::CpuBackend(const kernels::KernelSet& kernels, Executor& threads, Transport& transport,
                       Workspace& workspace, Memory& inputs)
    : kernels_(kernels),
      threads_(threads),
      thread_floats_(std::max(TileAttention::scratch_size(workspace.limits().value_size),
                              workspace.limits().delta_strip_size)),
      scratch_(workspace.own_array<float>(threads.size() * thread_floats_)),
      tiles_(workspace.own_array<Tile>(workspace.step_tokens() * workspace.limits().attention_heads)),
      partials_(workspace.own_array<float>(Attention::kMostSplitTokens * kLanes *
                                           workspace.limits().attention_heads *
                                           (kPartFloats + workspace.limits().value_size))),
      lanes_done_(
          workspace.own_array<uint32_t>(Attention::kMostSplitTokens * workspace.limits().attention_heads)),
      products_(kernels_, threads, inputs, workspace.limits().products, workspace.allocated_bytes()),
      exchanges_(kernels_, threads, transport, workspace.box_bytes().size()) {}

void CpuBackend::upload(void* to, std::span<const std::byte> from) {
  std::memcpy(to, from.data(), from.size());
}

// A token's work is cut into as many parts as the transform with the fewest heads has: in GQA, a part is a KV
// head with its queries.
void CpuBackend::transform(std::initializer_list<HeadTransform> transforms) {
  const size_t parts = std::ranges::min_element(transforms, {}, &HeadTransform::heads)->heads;
  if (parts == 0) return;
  size_t values = 0;
  for (const HeadTransform& step : transforms) values += step.heads * step.size;
  threads_.for_each(transforms.begin()->in.count * parts, values / parts, [&](size_t index) {
    const size_t part = index % parts;
    for (const HeadTransform& step : transforms) {
      const Range heads = Range{part, part + 1}.scaled(ceil_div(step.heads, parts)).overlap({0, step.heads});
      for (size_t head = heads.begin; head < heads.end; ++head)
        transform_head(kernels_, step, *batch_, index / parts, head);
    }
  });
}

void CpuBackend::accumulate(const Addition& addition) {
  threads_.for_each(addition.sum.count, addition.sum.width, [&](size_t token) {
    float* addend = addition.addend.row(token);
    apply_norm(kernels_, addition.norm, addend, addend);
    if (addition.gates != nullptr) kernels::scale(addition.sum[token], addition.gates[token]);
    kernels_.rows.add_scaled(addition.sum[token], addend, addition.factor);
    if (addition.scale != 1) kernels::scale(addition.sum[token], addition.scale);
  });
}

void CpuBackend::for_each_part(Rows rows, size_t passes, FunctionRef<void(size_t, Range)> body) const {
  const size_t parts = ceil_div(rows.width, kPartColumns);
  threads_.for_each(rows.count * parts, std::min(kPartColumns, rows.width) * passes, [&](size_t index) {
    body(index / parts, even_share(rows.width, parts, index % parts, kernels::kPanelRows));
  });
}

void CpuBackend::sum(const WeightedSum& sum) {
  for_each_part(sum.out, sum.count, [&](size_t token, Range columns) {
    const std::span<float> total = sum.out.columns(columns)[token];
    std::ranges::fill(total, 0.0F);
    for (const WeightedSum::Term& term : std::span(sum.terms + token * sum.count, sum.count))
      kernels_.rows.add_scaled(total, term.row + columns.begin, term.weight);
  });
}

void CpuBackend::activate(kernels::Activation activation, Rows values) {
  threads_.for_each(values.count, values.width,
                    [&](size_t token) { kernels_.activate(activation, values[token], nullptr); });
}

void CpuBackend::square_heads(Rows in, Rows out) {
  threads_.for_each(out.width != 0 ? in.count : 0, in.width, [&](size_t token) {
    const size_t size = in.width / out.width;
    for (size_t head = 0; head < out.width; ++head) {
      const std::span<const float> values = in[token].subspan(head * size, size);
      out[token][head] = kernels::dot(values, values.data()) / static_cast<float>(size);
    }
  });
}

void CpuBackend::normalize_over_heads(const NormOverHeads& norm) {
  threads_.for_each(norm.values.count, norm.values.width, [&](size_t token) {
    const float mean = kernels::sum(norm.mean_squares[token]) / static_cast<float>(norm.mean_squares.width);
    kernels::scale(norm.values[token], kernels::inverse_rms(mean, norm.epsilon));
    kernels::multiply(norm.values[token], norm.values.row(token), norm.weight);
  });
}

void CpuBackend::gate_heads(Rows values, Rows gates) {
  threads_.for_each(values.count, values.width, [&](size_t token) {
    kernels_.activate(kernels::Activation::kSigmoid, gates[token], values.row(token));
    std::ranges::copy(gates[token], values.row(token));
  });
}

void CpuBackend::scale_inputs(Rows in, const float* factors, Rows out) {
  threads_.for_each(in.count, in.width,
                    [&](size_t token) { kernels::multiply(out[token], in.row(token), factors); });
}

void CpuBackend::gate_tokens(Rows in, const float* weights, float* gates) {
  threads_.for_each(in.count, in.width, [&](size_t token) {
    gates[token] = kernels::sigmoid(kernels::dot({weights, in.width}, in.row(token)));
  });
}

void CpuBackend::look_up(const Matrix& embedding, std::span<const uint32_t> ids, const uint32_t* places,
                         Rows out) {
  threads_.for_each(ids.size(), out.width, [&](size_t i) {
    if (!embedding.rows.contains(ids[i])) return;
    const size_t index = ids[i] - embedding.rows.begin;
    embedding.format->unpack_row(embedding.panel_of(index), index % kernels::kPanelRows, out[places[i]]);
    kernels::scale(out[places[i]], embedding.scale);
  });
}

void CpuBackend::pick_rows(Rows in, const uint32_t* picks, float scale, Rows out) {
  threads_.for_each(out.count, out.width, [&](size_t row) {
    std::ranges::transform(in[picks[row]], out.row(row), [&](float value) { return value * scale; });
  });
}

void CpuBackend::compute_rotations(std::span<const double> frequencies, float amplitude, double shift,
                                   kernels::Rotation* out) {
  constexpr size_t kValuesPerRotation = 32;
  threads_.for_each(batch_->tokens.size(), frequencies.size() * kValuesPerRotation, [&](size_t token) {
    const double position = static_cast<double>(batch_->tokens[token].position) + shift;
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
      const kernels::Rotation unit = kernels::rotation_by(position * frequencies[pair]);
      out[token * frequencies.size() + pair] = {unit.cos * amplitude, unit.sin * amplitude};
    }
  });
}

void CpuBackend::soft_cap(Rows logits, float scale, float cap) {
  const size_t parts = ceil_div(logits.width, Executor::kValuesPerTask);
  threads_.run(logits.count * parts, [&](size_t index, size_t /*thread*/) {
    const std::span<float> part =
        logits.columns(even_share(logits.width, parts, index % parts, kernels::kPanelRows))[index / parts];
    if (cap == 0) return kernels::scale(part, scale);
    kernels::scale(part, scale / cap);
    kernels_.activate(kernels::Activation::kTanh, part, nullptr);
    kernels::scale(part, cap);
  });
}

void CpuBackend::store_rows(const CacheView& cache, Rows rows, PlaceOfRow place_of) {
  threads_.for_each(rows.count, cache.heads * cache.width, [&](size_t row) {
    const auto [sequence, position] = place_of(row);
    for (size_t head = cache.first_head; head < cache.first_head + cache.heads; ++head)
      cache.store(sequence, head, position, &rows[row][head * cache.width]);
  });
}

void CpuBackend::load_rows(const CacheView& cache, Rows rows, PlaceOfRow place_of) {
  threads_.for_each(rows.count, cache.heads * cache.width, [&](size_t row) {
    const auto [sequence, position] = place_of(row);
    for (size_t head = cache.first_head; head < cache.first_head + cache.heads; ++head) {
      const auto* kept = reinterpret_cast<const kernels::F16*>(cache.row(sequence, head, position));
      std::transform(kept, kept + cache.width, &rows[row][head * cache.width],
                     [](kernels::F16 value) { return to_float(value); });
    }
  });
}

}  // namespace numoe::backend
