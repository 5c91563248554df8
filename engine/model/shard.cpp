#include "engine/model/shard.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "engine/families/families.h"

namespace numoe::engine {

Shard::Shard(const ModelFiles& files, const control::Load& load, const Owner& owner)
    : memory(owner.nodes, owner.cards, load),
      pages(load.context(), load.max_sequences()),
      caches(owner.rank, pages),
      loader(std::in_place, files.model, owner.loads),
      rank_(owner.rank),
      cards_(owner.cards) {
  const size_t ranks = owner.hosts.back().end;
  const comm::Hosts teams = load.teams() > 1 ? owner.hosts : comm::Hosts{{0, ranks}};
  const Weights weights(load, rank_, Plan::of(load, owner.hosts, teams[0]), memory, *loader, caches);
  const Architecture architecture = read_architecture(files.model, weights);
  model.emplace(weights, architecture, teams);
  if (load.drafter() != control::NO_DRAFTER) add_drafter(files, weights, architecture, owner);
  for (const WeightLoader* own : loaders()) own->refuse_unclaimed();
  batches_.emplace(load.max_step_tokens(), step_outputs(load), model->vocabulary_size(), pages,
                   caches.needs_checkpoints());

  const auto has_value_type = [&](const Cache& cache) { return cache.shape.type.id == load.value_type(); };
  // The default type may not have been asked for.
  if (weights.warns() && load.value_type() != control::CACHE_F16 &&
      std::ranges::none_of(caches.all(), has_value_type))
    spdlog::warn(
        "-ctv does nothing here: this model caches one latent for keys and values, of the type -ctk gives");
}

void Shard::add_drafter(const ModelFiles& files, const Weights& model_weights,
                        const Architecture& architecture, const Owner& owner) {
  control::Load load = model_weights.load();
  Drafter& drafter = drafter_.emplace(load, rank_);
  if (files.draft) drafter.loader.emplace(*files.draft, owner.loads);
  const Weights weights(load, rank_, model_weights.plan(), memory, files.draft ? *drafter.loader : *loader,
                        drafter.caches);
  if (drafter.kind == control::DRAFT_MODEL) {
    // It stays on the first host's CPUs. A small model gains nothing from other hosts that their link would
    // not cost it.
    load.clear_gpu();
    const Weights on_first_host = weights.placed(Plan::of(load, owner.hosts, owner.hosts[0]));
    drafter.model.emplace(on_first_host, read_architecture(*files.draft, on_first_host),
                          comm::Hosts{owner.hosts[0]});
  } else {
    const Weights model_end = model->stack.beside(model->stack.layers().size() - 1, model_weights);
    const DraftParts parts{*model, architecture, model_end, weights};
    drafter.head.emplace(drafter.kind == control::MTP_BLOCK
                             ? mtp_block(parts)
                             : build_assistant(Keys(files.draft->metadata()), parts));
  }
  const DrafterTraits traits = drafter_traits();
  drafter.batches.emplace(load.max_step_tokens(), step_outputs(load), traits.vocabulary_size,
                          drafter.kind == control::ASSISTANT ? pages : drafter.pages,
                          traits.needs_checkpoints);
}

std::vector<WeightLoader*> Shard::loaders() {
  if (drafter_ && drafter_->loader) return {&*loader, &*drafter_->loader};
  return {&*loader};
}

void Shard::read_weights(node::ThreadPool& pool, bool keep_file_cached) {
  for (WeightLoader* own : loaders()) own->read_matrices(pool, keep_file_cached);
  loader.reset();
  if (drafter_) drafter_->loader.reset();
}

DrafterTraits Shard::drafter_traits() const {
  if (drafter_->head) return {drafter_->head->head.size(), false};
  return {drafter_->model->vocabulary_size(), drafter_->caches.needs_checkpoints()};
}

void Shard::check(const control::Step& step) const {
  if (step.kind() == control::Step::MODEL) return batches_->check(step);
  if (!drafter_) throw Error("a step is for a drafter, but none is loaded");
  drafter_->batches->check(step);
  const bool reads_model =
      drafter_->kind == control::ASSISTANT || (drafter_->head && step.kind() == control::Step::DRAFT);
  for (const control::Step::Run& run : step.runs()) {
    const size_t end = run.position() + static_cast<size_t>(run.tokens_size());
    if (reads_model && !run.tokens().empty() && end > pages.length(run.sequence()))
      throw Error("a drafter needs {} positions of sequence {}, which has {}", end, run.sequence(),
                  pages.length(run.sequence()));
  }
}

Pass Shard::begin_pass(const Batch& batch, backend::CpuBackend& cpus, bool uses_cards, Observer* observer,
                       ExpertUse* use) {
  cpus.begin_step(batch);
  cpus.exchanges().watcher = observer;
  backends_.fill(&cpus);
  for (size_t card = 0; uses_cards && card < cards_.size(); ++card) {
    if (cards_[card] == nullptr) continue;
    cards_[card]->begin_step(batch);
    backends_[static_cast<size_t>(backend::device_of_card(card))] = cards_[card];
  }
  return {batch, rank_, cpus, backends_, observer, use};
}

Rows Shard::finish_pass(Rows logits) const {
  // With logits, they have finished already.
  for (backend::Accelerator* card : cards_) {
    if (card != nullptr && logits.count == 0) card->wait();
  }
  return logits;
}

Rows Shard::run(const control::Step& step, backend::CpuBackend& cpus, Observer* observer) {
  if (step.kind() != control::Step::MODEL) return run_drafter(step, cpus);
  const Batch& batch = batches_->assign(step);
  // A step with no tokens only truncates sequences.
  if (batch.tokens.empty()) return {};
  const Pass pass = begin_pass(batch, cpus, true, observer, &expert_use);
  if (observer != nullptr) observer->begin_step(batch.tokens.size(), batch.outputs.size());
  const Rows logits = finish_pass(model->forward(pass));
  expert_use.end_step();
  pass.mark(Phase::kIdle);
  return logits;
}

Rows Shard::run_drafter(const control::Step& step, backend::CpuBackend& cpus) {
  const bool is_assistant = drafter_->kind == control::ASSISTANT;
  const Batch& batch = is_assistant ? drafter_->batches->revisit(step) : drafter_->batches->assign(step);
  if (batch.tokens.empty()) return {};
  const Pass pass = begin_pass(batch, cpus, drafter_->head.has_value());
  if (!drafter_->head) return drafter_->model->forward(pass);
  return finish_pass(drafter_->head->forward(pass, step.kind() == control::Step::DRAFT_ON));
}

}  // namespace numoe::engine
