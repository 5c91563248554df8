#include "engine/blocks/ffn/router.h"

#include <array>

namespace numoe::engine {
namespace {

MoeConfig read_sizes(const Keys& keys) {
  const size_t width = keys.size("embedding_length");
  MoeConfig config{{keys.size("expert_count"), keys.size("expert_used_count")}, width};
  if (config.active > config.experts) {
    keys.reject("expert_used_count",
                fmt::format("is {}, but there are only {} experts", config.active, config.experts));
  }
  return config;
}

MoeConfig with_groups(const Keys& keys, MoeConfig config) {
  const size_t groups = keys.count("expert_group_count");
  if (groups <= 1) return config;
  if (config.score == Score::kSoftmax)
    keys.refuse_variant("expert_group_count", "DeepSeek-V2's rule for groups of experts");
  const size_t used = keys.count("expert_group_used_count");
  const size_t size = config.experts / groups;
  if (groups > MoeConfig::kMostGroups || config.experts % groups != 0 || size < 2 || used > groups ||
      used * size < config.active) {
    keys.reject(
        "expert_group_count",
        fmt::format("is {} with an expert_group_used_count of {}, which cannot route to {} of {} experts",
                    groups, used, config.active, config.experts));
  }
  config.groups = groups;
  config.active_groups = used;
  return config;
}

}  // namespace

MoeConfig MoeConfig::read_softmax(const Keys& keys) { return with_groups(keys, read_sizes(keys)); }

MoeConfig MoeConfig::read(const Keys& keys, Score usual_score) {
  MoeConfig config = read_sizes(keys);
  const size_t function = keys.count("expert_gating_func");
  if (function > 4 || function == 3)
    keys.reject(
        "expert_gating_func",
        fmt::format("is {}, neither softmax (1), sigmoid (2) nor the root of softplus (4)", function));
  config.score = function == 4 ? Score::kRootOfSoftplus
                               : std::array{usual_score, Score::kSoftmax, Score::kSigmoid}[function];
  config.normalize = keys.flag("expert_weights_norm", false);
  config.scale = keys.factor("expert_weights_scale", 1.0F);
  config.needs_shared_expert = keys.count("expert_shared_count") != 0;
  return with_groups(keys, config);
}

MoeConfig MoeConfig::clamped(const Keys& layer_keys) const {
  MoeConfig config = *this;
  config.glu = {kernels::Glu::Kind::kSwiGlu, layer_keys.factor("swiglu_clamp_exp", glu.gate_limit)};
  config.shared_glu = {kernels::Glu::Kind::kSwiGlu,
                       layer_keys.factor("swiglu_clamp_shexp", config.glu.gate_limit)};
  return config;
}

Router::Router(const Weights& weights, const MoeConfig& config)
    : rule_(config),
      layer_(weights.layer_index()),
      matrix_(weights,
              {.name = "ffn_gate_inp",
               .depth = config.width,
               .tensor_rows = config.experts,
               .may_have_scale = false},
              config.experts) {
  rule_.selection_bias =
      weights.optional_vector("exp_probs_b", config.experts, weights.has("exp_probs_b") ? ".weight" : ".bias")
          .data();
  Workspace& host = weights.on_host().workspace();
  const size_t most_choices = host.step_tokens() * config.active;
  if (config.routes_by_hash) {
    const size_t vocabulary = weights.outside_layers().shape("token_embd").all_rows();
    experts_by_id_ = weights.indices("ffn_gate_tid2eid", {config.active, vocabulary}, config.experts);
    fixed_ = host.own_array<uint32_t>(most_choices);
  }
  if (!weights.is_on_host()) {
    on_card_ = weights.workspace().array<backend::ExpertChoice>("router.on_card", most_choices);
    unawaited_ =
        host.own_array<backend::ExpertChoice>(backend::Accelerator::kMostUnsortedTokens * config.active);
  }
  own_tokens_ = host.array<uint32_t>("router.tokens", host.step_tokens());
  scores_ = weights.workspace().rows("router.scores", config.experts);
  choices_ = host.array<backend::ExpertChoice>("router.choices", most_choices);
  // They travel as f32, which copies any bits.
  const size_t floats = config.active * sizeof(backend::ExpertChoice) / sizeof(float);
  choices_table_ = weights.by_token(
      "router.choices", {reinterpret_cast<float*>(choices_.data()), host.step_tokens(), floats, floats},
      {weights.at_experts().plan().workers()});
}

void Router::choose(const Pass& pass, Rows input, bool awaits) {
  choices_table_.resize(input.count);
  is_awaited_ = awaits;
  const bool is_divided = pass.divides(input.count);
  size_t count = 0;
  pass.for_own_tokens(input.count, [&](Range own) {
    for (size_t token = own.begin; token < own.end; ++token)
      own_tokens_[count++] = static_cast<uint32_t>(token);
  });
  matrix_.multiply(pass, is_divided, input, scores_.first(is_divided ? count : input.count),
                   own_tokens_.data());
  pass.backend.route({rule_, layer_, scores_.first(count), is_divided ? own_tokens_.data() : nullptr,
                      look_up_experts(pass, input.count),
                      awaits ? choices() : unawaited_.first(choices().size()), on_card_.data()});
}

const uint32_t* Router::look_up_experts(const Pass& pass, size_t tokens) const {
  // The last layer routes only the tokens that get logits.
  const bool has_all = tokens == pass.batch.tokens.size();
  for (size_t token = 0; token < tokens && !fixed_.empty(); ++token) {
    const size_t id = pass.batch.tokens[has_all ? token : pass.batch.outputs[token]].id;
    std::copy_n(&experts_by_id_[id * rule_.active], rule_.active, &fixed_[token * rule_.active]);
  }
  return fixed_.data();
}

Choices Router::collect(const Pass& pass) const {
  pass.exchanges.collect(choices_table_);
  const bool counts = pass.expert_use != nullptr && pass.rank == pass.leads.begin;
  if (is_awaited_) {
    if (counts) pass.expert_use->count({layer_, rule_.experts, choices()});
    return choices();
  }
  if (counts) pass.expert_use->count_later({layer_, rule_.experts, unawaited_.first(choices().size())});
  return on_card_.first(choices().size());
}

}  // namespace numoe::engine
