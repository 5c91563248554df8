#include "engine/offload/hybrid_experts.h"

#include "engine/offload/offload.h"

namespace numoe::engine {
namespace {

constexpr auto kActivation = kernels::Activation::kSilu;

}  // namespace

HybridExperts::HybridExperts(const Weights& weights, const RouterConfig& config)
    : active_(config.active), router_(weights, config), slots_(weights.on_cpus(), config) {
  if (weights.has("ffn_gate_inp_shexp")) weights.require_cpus("a gate on its shared expert");
  if (active_ > gpu::WeightedSum::kMostTerms)
    weights.require_cpus(fmt::format("{} experts for each token", active_));
  if (config.has_shared_expert(weights)) shared_.emplace(weights, config.width, "_shexp");
  Workspace& host = weights.on_cpus().workspace();
  host_input_ = host.rows("experts.input", config.width);
  host_scores_ = host.rows("experts.scores", config.experts);
  terms_ = host.array<gpu::WeightedSum::Term>("experts.terms", host.step_tokens() * active_);

  Offload& offload = *weights.site().offload;
  const std::vector<Expert> outlines = outline_experts(weights, config);
  offload.expert_bytes[weights.layer_index()] = outlines.size() * bytes_of(outlines[0]);
  if (std::ranges::count(offload.load.resident_layers(), weights.layer_index()) != 0) {
    const ExpertShares shares = weights.plan().experts(config.experts, expert_width(weights), config.width);
    for (const Expert& expert : load_experts(weights, config, shares))
      resident_.push_back({resident_.size(), expert});
    all_aside_.assign(config.experts, 1);
  } else {
    bank_.emplace(weights.on_cpus(), config, kActivation);
    if (!ExpertStream::can_serve(offload.load, host.step_tokens())) return;
    stream_.emplace(weights, *bank_, outlines);
  }
  gpu_rows_.emplace(weights, config, kActivation);
  gpu_sum_ = weights.workspace().rows("experts.result", config.width);
}

Rows HybridExperts::apply(const Pass& pass, Rows input) {
  const size_t tokens = input.count;
  if (pass.gpu != nullptr) {
    if (bank_) pass.copy(input, host_input_);
    pass.multiply({router_.scoring(input, host_scores_.first(tokens))});
    pass.gpu->wait([&] {
      if (shared_) shared_->apply(pass, input);
    });
  }
  const Router::Choices choices = router_.choose_all(pass.led_by_coordinator(), host_scores_.first(tokens));
  const Rows routed = bank_ ? apply_with_ranks(pass, choices, input) : apply_resident(pass, choices, input);
  if (pass.gpu == nullptr || !shared_) return routed;
  const Rows result = shared_->result(tokens);
  pass.gpu->apply(gpu::Addition{result.table(), routed.table(), result.width}, tokens);
  return result;
}

Rows HybridExperts::apply_resident(const Pass& pass, Router::Choices choices, Rows input) {
  if (pass.gpu == nullptr) return input;
  slots_.sort(choices, all_aside_);
  compute_on_gpu(pass, input, resident_);
  return add_up(*pass.gpu, choices, {});
}

Rows HybridExperts::apply_with_ranks(const Pass& pass, Router::Choices choices, Rows input) {
  const Pass cpus = pass.led_by_coordinator();
  const Rows host_input = host_input_.first(input.count);
  router_.share(cpus, host_input);
  if (!stream_ || input.count < StreamBalance::kLeastTokens)
    return bank_->apply(cpus, choices, host_input, {});

  const std::span<const uint8_t> streamed = stream_->choose(cpus, choices);
  if (std::ranges::count(streamed, 1) == 0)
    return stream_->time_cpus([&] { return bank_->apply(cpus, choices, host_input, {}); });
  slots_.sort(choices, streamed);
  stream_->send(pass, [&](std::span<const NumberedExpert> experts) { compute_on_gpu(pass, input, experts); });
  const Rows from_cpus = stream_->time_cpus([&] { return bank_->apply_unsummed(cpus, slots_, host_input); });
  return pass.gpu != nullptr ? add_up(*pass.gpu, choices, from_cpus) : input;
}

void HybridExperts::compute_on_gpu(const Pass& pass, Rows input,
                                   std::span<const NumberedExpert> experts) const {
  for (const auto& [number, expert] : experts)
    pass.add(gpu_rows_->hidden_product(expert, input, slots_, slots_.of_expert_aside(number)));
  pass.multiply();
  for (const auto& [number, expert] : experts)
    pass.add(gpu_rows_->output_product(expert, slots_.of_expert_aside(number)));
  pass.multiply();
}

Rows HybridExperts::add_up(gpu::Device& device, Router::Choices choices, Rows from_cpus) const {
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    const size_t slot = slots_.of_choice(choice);
    terms_[choice] = {(slot < from_cpus.count ? from_cpus : gpu_rows_->outputs)[slot].data(),
                      choices[choice].weight};
  }
  const Rows sum = gpu_sum_.first(choices.size() / active_);
  device.apply(gpu::WeightedSum{sum.table(), sum.width, terms_.data(), active_}, sum.count);
  return sum;
}

}  // namespace numoe::engine
