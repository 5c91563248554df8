// DeepSeek-V3, Kimi-K2 and GLM-4.7-Flash: multi-head latent attention (MLA), and experts after a few dense
// layers. GLM-5 (glm-dsa) is the same with an indexer, which makes its attention sparse.

#include "engine/blocks/attention/latent_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {
namespace {

// Early converters left some keys out. The size of its vocabulary tells which model such a file is.
constexpr size_t kGlmTokens = 154880;
constexpr size_t kDeepSeekV3Tokens = 129280;
constexpr size_t kKimiTokens = 163840;

Architecture assemble(const Keys& keys, const MoeConfig& moe,
                      const std::function<LatentConfig(const Weights& layer)>& attention_of) {
  const auto model = TransformerConfig::read(keys);
  const size_t dense_layers = keys.count("leading_dense_block_count");
  return {model, [=](const Weights& layer) {
            return plain_layer(model, layer, make_block<LatentAttention>(layer, attention_of(layer)),
                               layer.layer_index() < dense_layers ? make_block<GatedFfn>(layer, model.width)
                                                                  : make_block<MixtureOfExperts>(layer, moe));
          }};
}

bool has_own_indexer(const Keys& keys, size_t layer) {
  // GLM-5.2 is the one with a context of a million, and its early files lack the key.
  const bool is_usual = keys.size("context_length") < (1 << 20) || layer < 2 || layer % 4 == 2;
  const bool has_own = keys.layer(layer).count("attention.indexer.types", is_usual ? 1 : 0) != 0;
  if (layer == 0 && !has_own) keys.reject("attention.indexer.types", "gives the first layer no indexer");
  return has_own;
}

}  // namespace

Architecture deepseek2(const Keys& keys, const Weights& weights) {
  const size_t tokens = weights.shape("token_embd").all_rows();
  auto moe = MoeConfig::read(keys, tokens == kGlmTokens ? Score::kSigmoid : Score::kSoftmax);
  if (tokens == kDeepSeekV3Tokens && moe.experts == 256 && moe.active <= 8 && moe.score == Score::kSigmoid &&
      !keys.has("expert_group_count")) {
    moe.groups = 8;
    moe.active_groups = 4;
  }
  auto attention = LatentConfig::read(keys, weights, tokens == kKimiTokens ? 1 : 32);
  return assemble(keys, moe, [=](const Weights& /*layer*/) { return attention; });
}

Architecture glm_dsa(const Keys& keys, const Weights& weights) {
  auto attention = LatentConfig::read(keys, weights);
  attention.indexer = IndexerConfig::read(keys, attention.rope);
  Architecture architecture =
      assemble(keys, MoeConfig::read(keys, Score::kSigmoid), [=](const Weights& layer) {
        LatentConfig own = attention;
        // An MTP block runs apart from the layers, so it cannot reuse their choice.
        if (!layer.is_mtp_block())
          own.reuses_choice = !has_own_indexer(keys, layer.layer_index());
        else if (!layer.has("indexer.attn_k"))
          own.indexer.reset();
        return own;
      });
  architecture.follows_closely = [=](size_t index) { return !has_own_indexer(keys, index); };
  return architecture;
}

}  // namespace numoe::engine
