#include "engine/blocks/transformer.h"

#include <spdlog/spdlog.h>

#include <numeric>

#include "base/error.h"
#include "engine/offload/offload.h"

namespace numoe::engine {
namespace {

constexpr size_t kMostBlocks = 1024;

void require_trunk(const Weights& weights, size_t layers) {
  const Weights draft = weights.layer(layers);
  if (draft.is_mtp_block() && !weights.layer(0).has("attn_norm"))
    throw Error(
        "this file has only a model's multi-token prediction block; give the file of the model itself");
  // It may be a draft block that lost some tensors, or the last layer of a model that lost its draft block.
  if (weights.site().warns && draft.has("attn_norm") && !draft.is_mtp_block()) {
    spdlog::warn(
        "block {} is skipped because of the key nextn_predict_layers, but has no nextn tensors; if it is an "
        "ordinary layer, set that key to 0",
        layers);
  }
}

/// The layers of each team, in proportion to the capacity of its ranks.
Shares divide_layers(const Site& first, size_t layers, Transformer::LayerTest follows_closely) {
  std::vector<uint64_t> capacities;
  for (const Site* site = &first; site != nullptr; site = site->next_team) {
    const auto own = std::span(site->plan.capacities).subspan(site->plan.team.begin, site->plan.team.size());
    capacities.push_back(std::reduce(own.begin(), own.end()));
  }
  Shares shares = apportion(layers, capacities);
  for (size_t team = 1; team < shares.size(); ++team) {
    size_t& cut = shares[team].begin;
    while (cut < layers && follows_closely(cut)) ++cut;
    shares[team - 1].end = cut;
  }
  return shares;
}

MatrixSource vocabulary_matrix(const Weights& weights, const std::string& name, size_t width) {
  return {weights.has(name) ? name : "token_embd", width, weights.shape("token_embd").extents[1]};
}

}  // namespace

TransformerConfig TransformerConfig::read(const Keys& keys) {
  const size_t blocks = keys.size("block_count");
  if (blocks > kMostBlocks)
    keys.reject("block_count", fmt::format("is {}, and the limit is {}", blocks, kMostBlocks));
  const size_t draft_layers = keys.count("nextn_predict_layers");
  if (draft_layers >= blocks)
    keys.reject("nextn_predict_layers", fmt::format("is {}, of only {} blocks", draft_layers, blocks));
  return {.width = keys.size("embedding_length"),
          .layers = blocks - draft_layers,
          .draft_layers = draft_layers,
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
}

Transformer::Transformer(const Weights& weights, const TransformerConfig& model,
                         FunctionRef<Layer(const Weights&, size_t)> make_layer, LayerTest follows_closely)
    : config(model),
      embedding(weights, vocabulary_matrix(weights, "token_embd", model.width), model.embedding_scale),
      head(weights, vocabulary_matrix(weights, "output", model.width), model.logits,
           weights.has("output") ? nullptr : &embedding.matrix()),
      output_norm(model.norm(weights.on_gpu(), "output_norm")),
      stack(model.width, model.branch_scale) {
  // A draft block gives itself away even if no key counts it.
  size_t layers = model.layers;
  while (layers > 1 && weights.layer(layers - 1).is_mtp_block()) --layers;
  require_trunk(weights, layers);
  size_t cpu_layers = layers;
  if (Offload* offload = weights.site().offload) {
    offload->layers = layers;
    cpu_layers -= std::min<size_t>(layers, offload->load.layers());
  }
  const auto add_stage = [&](const Weights& placed, Range own) {
    stack.add_stage(placed);
    for (size_t index = own.begin; index < own.end; ++index)
      stack.add_layer(make_layer(placed.layer(index), index));
  };
  const Site* site = &weights.site();
  for (const Range own : divide_layers(*site, cpu_layers, follows_closely))
    add_stage(Weights(*std::exchange(site, site->next_team)), own);
  add_stage(weights.on_gpu(), {cpu_layers, layers});
  for (size_t draft = layers; draft < model.layers + model.draft_layers; ++draft)
    weights.layer(draft).ignore("");
  if (const Site* block = weights.site().mtp_block)
    draft_layer = make_layer(Weights(*block).layer(layers), layers);
}

Rows Transformer::forward(const Pass& pass) {
  if (pass.batch.tokens().empty()) return {};
  embedding.look_up(stack.at_entry(pass), stack.input(pass.batch.tokens().size()));
  const Rows states = stack.apply(pass, output_norm);
  return states.count == 0 ? Rows{} : head.logits(stack.at_exit(pass), states);
}

}  // namespace numoe::engine
