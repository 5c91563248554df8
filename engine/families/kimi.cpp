// Kimi-Linear: three layers of Kimi delta attention to each one of latent attention, with no RoPE. Kimi K3
// adds a gate on the latter, latent experts, SiTU, and attention over a bank of earlier residuals.

#include "engine/blocks/attention/kimi_delta_attention.h"
#include "engine/blocks/attention/latent_attention.h"
#include "engine/blocks/ffn/latent_experts.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/residual/bank_connection.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {
namespace {

struct KimiParts {
  KimiParts(const Keys& file_keys, float usual_least_log_decay)
      : keys(file_keys),
        model(TransformerConfig::read(keys)),
        delta(KimiDeltaConfig::read(keys, usual_least_log_decay)),
        latent(LatentConfig::read_without_rope(keys)),
        moe(MoeConfig::read(keys, Score::kSigmoid)) {
    moe.normalize = keys.flag("expert_weights_norm", true);
  }

  [[nodiscard]] std::unique_ptr<Block> make_attention(const Weights& layer) const {
    return KimiDeltaConfig::is_in(keys, layer) ? make_block<KimiDeltaAttention>(layer, delta)
                                               : make_block<LatentAttention>(layer, latent);
  }

  [[nodiscard]] std::unique_ptr<Block> make_ffn(const Weights& layer) const {
    if (layer.layer_index() < keys.count("leading_dense_block_count"))
      return make_block<GatedFfn>(layer, model.width, "", moe.glu);
    const size_t latent_width = keys.count("expert_latent_length");
    return latent_width != 0 ? make_block<LatentExperts>(layer, moe, latent_width, model.norm_epsilon)
                             : make_block<MixtureOfExperts>(layer, moe);
  }

  Keys keys;
  TransformerConfig model;
  KimiDeltaConfig delta;
  LatentConfig latent;
  MoeConfig moe;
};

}  // namespace

Architecture kimi_linear(const Keys& keys, const Weights& /*weights*/) {
  const KimiParts parts(keys, 0);
  return {parts.model, [=](const Weights& layer) {
            return plain_layer(parts.model, layer, parts.make_attention(layer), parts.make_ffn(layer));
          }};
}

Architecture kimi_k3(const Keys& keys, const Weights& /*weights*/) {
  KimiParts parts(keys, KimiDeltaConfig::kUsualLeastLogDecay);
  parts.latent.is_gated = true;
  parts.moe.glu = {kernels::Glu::Kind::kSitu, keys.factor("activation.situ_beta"),
                   keys.factor("activation.situ_linear_beta")};
  // The first layer of each period deposits the residual in the bank.
  const size_t period = keys.size("attn_res.block_size");
  const size_t deposits = ceil_div(parts.model.layers, period);
  parts.model.streams = 1 + deposits;
  const auto connection = [model = parts.model](const Weights& weights, const std::string& kind,
                                                size_t banked, bool is_deposit) {
    return std::make_unique<BankConnection>(weights, kind + "_res_score", model.norm(weights, kind + "_norm"),
                                            banked, is_deposit);
  };
  return {.config = parts.model,
          .make_layer =
              [=](const Weights& layer) {
                const size_t index = layer.layer_index();
                return Layer{{connection(layer, "attn", ceil_div(index, period), index % period == 0),
                              parts.make_attention(layer)},
                             {connection(layer, "ffn", index / period + 1, false), parts.make_ffn(layer)}};
              },
          .make_exit = [=](const Weights& end) { return connection(end, "output", deposits, false); }};
}

}  // namespace numoe::engine
