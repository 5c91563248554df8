#include "launch/gpu_choice.h"

#include <spdlog/spdlog.h>

#include "engine/offload/gpu_needs.h"
#include "launch/expert_wishes.h"

namespace numoe::launch {
namespace {

using engine::GpuNeeds;
using engine::measure_gpu_needs;

/// CUDA loads kernels, and gives them their stacks, only when they first run.
constexpr uint64_t kSpareBytes = 256 * kMiB;

struct Room {
  std::string card;
  uint64_t bytes;
  bool is_capped;
};

Room find_room(const GpuOptions& options) {
  const gpu::Card card = gpu::find_card();
  const uint64_t free_bytes = card.free_bytes - std::min(card.free_bytes, kSpareBytes);
  const bool is_capped = options.most_mebibytes != 0 && options.most_mebibytes * kMiB < free_bytes;
  return {card.name, is_capped ? options.most_mebibytes * kMiB : free_bytes, is_capped};
}

std::string describe(const Room& room) {
  return room.is_capped ? fmt::format("--gpu-memory allows {}", format_bytes(room.bytes))
                        : fmt::format("the {} has {} free", room.card, format_bytes(room.bytes));
}

/// Layers whose experts were asked for go first.
void fill_with_experts(const GpuNeeds& needs, const ExpertWishes& wishes, const Room& room, size_t ranks,
                       control::Load& load) {
  auto& resident = *load.mutable_gpu()->mutable_resident_layers();
  uint64_t used = needs.sizes.total_bytes();
  size_t asked = 0;
  uint64_t asked_bytes = 0;
  for (const Wish wish : {Wish::kGpu, Wish::kNone}) {
    for (const auto& [layer, bytes] : needs.expert_bytes) {
      if (wishes.of_layer(layer) != wish) continue;
      asked += wish == Wish::kGpu ? 1 : 0;
      asked_bytes += wish == Wish::kGpu ? bytes : 0;
      if (used + bytes > room.bytes) continue;
      used += bytes;
      resident.Add(static_cast<uint32_t>(layer));
    }
  }
  // Padding, and buffers for the first resident experts, may have come on top.
  while (!resident.empty() && measure_gpu_needs(load, ranks).sizes.total_bytes() > room.bytes)
    resident.RemoveLast();

  const auto was_asked_for = [&](size_t layer) { return wishes.of_layer(layer) == Wish::kGpu; };
  if (const auto granted = static_cast<size_t>(std::ranges::count_if(resident, was_asked_for));
      granted < asked) {
    spdlog::warn(
        "the experts of {} layers were asked onto the GPU, which takes {} beside {} for the rest, but {}; "
        "those of {} "
        "stay with the CPUs",
        asked, format_bytes(asked_bytes), format_bytes(needs.sizes.total_bytes()), describe(room),
        asked - granted);
  }
}

/// Halves the context until the cache fits.
GpuNeeds shorten_context(const Room& room, GpuBounds bounds, control::Load& load) {
  GpuNeeds needs = measure_gpu_needs(load, bounds.ranks);
  while (needs.sizes.total_bytes() > room.bytes && load.context() > bounds.least_context) {
    load.set_context(std::max<uint64_t>(load.context() / 2, bounds.least_context));
    needs = measure_gpu_needs(load, bounds.ranks);
  }
  return needs;
}

control::Load fit(const ExpertWishes& wishes, const GpuOptions& options, GpuBounds bounds,
                  control::Load load) {
  const Room room = find_room(options);
  const size_t wanted_context = load.context();
  const GpuNeeds needs = shorten_context(room, bounds, load);
  const size_t layers = std::min<size_t>(load.gpu().layers(), needs.model_layers);
  if (needs.sizes.total_bytes() > room.bytes) {
    throw gpu::Unusable(
        "{} layers need {} of GPU memory without their experts, {} of it for the cache, but {}; lower -ngl, "
        "-c or -ub",
        layers, format_bytes(needs.sizes.total_bytes()), format_bytes(needs.cache_bytes), describe(room));
  }
  if (load.context() < wanted_context) {
    spdlog::warn(
        "the context is {} tokens, not {}, since {}; for more, lower -ngl or give -ctk q8_0 -ctv q8_0",
        load.context(), wanted_context, describe(room));
  }
  wishes.warn_of_unmet(needs.model_layers - layers);
  fill_with_experts(needs, wishes, room, bounds.ranks, load);
  load.mutable_gpu()->set_layers(static_cast<uint32_t>(layers));
  spdlog::info("GPU {}: {} of {} layers and the output, with the experts of {}, in {} of {}", room.card,
               layers, needs.model_layers, load.gpu().resident_layers_size(),
               format_bytes(measure_gpu_needs(load, bounds.ranks).sizes.total_bytes()),
               format_bytes(room.bytes));
  return load;
}

}  // namespace

void choose_gpu_load(const gguf::ModelFile& file, const GpuOptions& options, GpuBounds bounds,
                     control::Load& load) {
  const ExpertWishes wishes(file, options);
  if (options.layers == 0) {
    if (wishes.wants_gpu() || options.most_mebibytes != 0 || options.streaming == "always")
      spdlog::warn("the options for the GPU do nothing without -ngl; add -ngl all");
    return;
  }
  control::GpuLoad& gpu = *load.mutable_gpu();
  gpu.set_layers(options.layers < 0 ? UINT32_MAX : static_cast<uint32_t>(options.layers));
  if (options.streaming != "auto")
    gpu.set_streaming(options.streaming == "always" ? control::GpuLoad::ALWAYS : control::GpuLoad::NEVER);
  try {
    load = fit(wishes, options, bounds, load);
  } catch (const gpu::Unusable& error) {
    spdlog::warn("running on the CPUs alone: {}", error.what());
    load.clear_gpu();
  }
}

}  // namespace numoe::launch
