// One thread's matrix products and repacking, for every weight type and instruction set.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <cstring>

#include "base/units.h"
#include "benchmarks/benchmarks.h"
#include "kernels/formats/random_rows.h"
#include "node/arena.h"

namespace numoe::benchmarks {
namespace {

using kernels::kPanelRows;

/// The depth of GLM-4.7, and the rows of a task in its prefill.
constexpr size_t kDepth = 5120;
constexpr size_t kRows = 128;
/// Larger than a last-level cache, so that weights come from memory as a model's do.
constexpr size_t kWeightBytes = 256 * kMiB;

std::vector<std::byte> random_panel_rows(const kernels::WeightFormat& format) {
  std::mt19937_64 random;
  return kernels::random_rows(format, kPanelRows, kDepth, 0.02F, random);
}

void multiply(benchmark::State& state, const kernels::WeightFormat& format,
              const kernels::MatmulKernel& kernel) {
  const auto tokens = static_cast<size_t>(state.range(0));
  const size_t panel_bytes = format.panel_bytes(kDepth);
  const size_t task_bytes = kRows / kPanelRows * panel_bytes;
  node::Arena memory({});
  const std::span<std::byte> weights = memory.allocate<std::byte>(kWeightBytes / task_bytes * task_bytes);
  format.pack_panel({random_panel_rows(format).data(), kPanelRows, kDepth}, weights.data());
  for (size_t at = panel_bytes; at < weights.size(); at += panel_bytes)
    std::memcpy(&weights[at], weights.data(), panel_bytes);

  std::vector<const std::byte*> inputs;
  for (size_t token = 0; token < tokens; ++token) {
    const std::span<float> values = random_floats(memory, kDepth);
    auto* encoded = reinterpret_cast<std::byte*>(values.data());
    if (kernel.encoder != nullptr)
      kernel.encoder->encode(values,
                             encoded = memory.allocate<std::byte>(kernel.encoder->row_bytes(kDepth)).data());
    inputs.push_back(encoded);
  }
  float* out = memory.allocate<float>(tokens * kRows).data();
  for (size_t at = 0; state.KeepRunning(); at = (at + task_bytes) % weights.size())
    kernel.multiply({&weights[at], panel_bytes, kRows, kDepth, inputs, out, kRows});
  count(state, "bytes", task_bytes);
  count(state, "multiply-adds", tokens * kRows * kDepth);
}

void repack(benchmark::State& state, const kernels::WeightFormat& format) {
  const std::vector<std::byte> stored = random_panel_rows(format);
  std::vector<std::byte> panel(format.panel_bytes(kDepth));
  while (state.KeepRunning()) format.pack_panel({stored.data(), kPanelRows, kDepth}, panel.data());
  count(state, "bytes", stored.size());
}

}  // namespace

void add_matmul_benchmarks() {
  for (const kernels::WeightFormat& format : kernels::weight_formats()) {
    add(fmt::format("repack/{}", format.name), [&](benchmark::State& state) { repack(state, format); });
    for (const kernels::InstructionSet& set : kernels::supported_instruction_sets()) {
      // Decode, a few sequences, an expert's share of a prompt, and a dense matrix's.
      add(fmt::format("multiply/{}/{}", set.name, format.name),
          [&](benchmark::State& state) { multiply(state, format, set.kernels.matmuls[format.index()]); })
          ->Arg(1)
          ->Arg(4)
          ->Arg(25)
          ->Arg(128);
    }
  }
}

}  // namespace numoe::benchmarks
