#include "engine/model/gpu_needs.h"

#include <algorithm>

#include "engine/model/shard.h"

namespace numoe::engine {
namespace {

uint64_t routed_expert_bytes(const gguf::ModelFile& file, size_t layer) {
  uint64_t bytes = 0;
  for (const char* matrix : {"gate", "up", "gate_up", "down"}) {
    const auto found = file.tensors().find(fmt::format("blk.{}.ffn_{}_exps.weight", layer, matrix));
    if (found == file.tensors().end()) continue;
    const gguf::TensorInfo& tensor = found->second;
    bytes += ceil_div(tensor.shape.all_rows(), kernels::kPanelRows) *
             format_of(tensor).panel_bytes(tensor.shape.depth());
  }
  return bytes;
}

CardNeeds measure_card(const Shard& shard, const control::Load& load, size_t card) {
  const CardMemory& memory = shard.memory.cards[card];
  const size_t key_size = memory.workspace.limits().delta_strip_size / kernels::kDeltaColumns;
  if (key_size > backend::DeltaShape::kMostKeysOnCard) {
    throw backend::Unusable(
        "this model's recurrent layers have keys of {} values, and a GPU takes up to {}; give -ngl 0",
        key_size, backend::DeltaShape::kMostKeysOnCard);
  }
  const Device device = backend::device_of_card(card);
  CardNeeds needs{.sizes = {.model_bytes = memory.all.allocated_bytes(),
                            .step_tokens = load.max_step_tokens(),
                            .pages = shard.most_pages(),
                            .largest_input_bytes = memory.workspace.largest_rows_bytes()},
                  .layers = shard.model->stack.layers_on(device),
                  .has_output = Plan().at_output(load).device == device};
  for (const Cache& cache : shard.caches.all())
    needs.cache_bytes += &cache.memory == &memory.all ? cache.bytes : 0;
  return needs;
}

}  // namespace

GpuNeeds measure_gpu_needs(const ModelFiles& files, const control::Load& load, const comm::Hosts& hosts) {
  const Shard shard(files, load, {.rank = 0, .hosts = hosts});
  GpuNeeds needs{shard.model->stack.layers().size()};
  const auto add_experts = [&](size_t card, const gguf::ModelFile& file, size_t layer) {
    const uint64_t bytes = routed_expert_bytes(file, layer);
    if (bytes == 0) return;
    const size_t count = file.tensors().at(fmt::format("blk.{}.ffn_gate_inp.weight", layer)).shape.all_rows();
    needs.experts[layer] = {card, bytes, count};
    if (const auto cached = load.gpu().cached_experts().find(static_cast<uint32_t>(layer));
        cached != load.gpu().cached_experts().end()) {
      needs.cards[card].cached_experts += cached->second;
      needs.cards[card].cacheable_experts += count;
    }
    needs.cards[card].streams |=
        can_stream_experts(load) && !load.gpu().card_of_experts().contains(static_cast<uint32_t>(layer));
  };
  const bool has_layers = shard.model->stack.layers_on(Device::kCpu).size() < needs.model_layers;
  for (size_t card = 0; card < shard.memory.cards.size(); ++card) {
    const CardNeeds& own = needs.cards.emplace_back(measure_card(shard, load, card));
    for (size_t layer = own.layers.begin; layer < own.layers.end; ++layer)
      add_experts(card, files.model, layer);
    // An MTP block is the layer after the last. It is with the output, unless all layers are on the CPUs.
    if (load.drafter() == control::MTP_BLOCK && own.has_output && has_layers)
      add_experts(card, files.draft ? *files.draft : files.model, needs.model_layers);
  }
  return needs;
}

}  // namespace numoe::engine
