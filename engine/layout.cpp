#include "engine/layout.h"

#include "engine/families/families.h"

namespace numoe::engine {
namespace {

gguf::Value value_of(const control::KeyOverride& key) {
  if (key.has_integer()) return key.integer();
  if (key.has_real()) return key.real();
  return key.text();
}

}  // namespace

gguf::ModelFile with_overrides(gguf::ModelFile file, const control::Load& load) {
  for (const control::KeyOverride& key : load.overrides()) file.override_key(key.key(), value_of(key));
  return file;
}

Layout::Layout(const gguf::ModelFile& file, const control::Load& load, const Owner& owner)
    : step_outputs(load.max_step_outputs() != 0 ? load.max_step_outputs() : load.max_step_tokens()),
      weight_memory(owner.nodes),
      cache_memory(owner.nodes),
      scratch_memory(owner.nodes),
      gpu_memory(owner.device),
      workspace(scratch_memory, load.max_step_tokens()),
      gpu_workspace(gpu_memory, load.max_step_tokens()),
      pages(load.context(), load.max_sequences()),
      caches(owner.rank, pages),
      loader(std::in_place, file, owner.loads) {
  if (load.has_gpu()) offload.emplace(Offload{load.gpu(), owner.device});

  const auto site = [&](const Plan& own_plan, bool on_gpu) {
    const auto memory = [&](Memory& of_rank) -> Memory& { return on_gpu ? gpu_memory : of_rank; };
    return Site{.plan = own_plan,
                .rank = owner.rank,
                .threads = owner.threads,
                .step_outputs = step_outputs,
                .warns = owner.loads && owner.rank == 0,
                .loader = *loader,
                .weight_memory = memory(weight_memory),
                .cache_memory = memory(cache_memory),
                .workspace = on_gpu ? gpu_workspace : workspace,
                .caches = caches,
                .key_type = cache_type(load.key_type()),
                .value_type = cache_type(load.value_type()),
                .offload = offload ? &*offload : nullptr};
  };
  Plan plan{owner.hosts.back().end, load.attention_on_coordinator(), load.whole_experts()};
  if (!load.capacities().empty()) plan.capacities.assign(load.capacities().begin(), load.capacities().end());
  if (offload) {
    offload->on_gpu.emplace(site({.ranks = plan.ranks, .coordinator_alone = true}, owner.rank == 0));
    offload->behind_gpu.emplace(site(plan, false)).plan.attention_on_coordinator = true;
  }
  std::vector<Site> teams;
  for (const Range team : load.teams() > 1 ? owner.hosts : comm::Hosts{plan.team})
    teams.emplace_back(site(plan, false)).plan.team = team;
  for (size_t team = 1; team < teams.size(); ++team) teams[team - 1].next_team = &teams[team];
  model.emplace(build_model(file, teams[0]));
  loader->refuse_unclaimed();
}

Batch Layout::make_batch() {
  return {workspace.step_tokens(), step_outputs, model->vocabulary_size(), pages,
          std::ranges::any_of(caches.all(), &Cache::is_ring)};
}

// An input may have an encoding for each of up to four types, each smaller than its floats. The workspace has
// more buffers than that of every input's size.
Products Layout::make_products(const kernels::KernelSet& kernels, Executor& pool, Memory& memory) const {
  return {kernels, pool, memory, workspace.most_products(), scratch_memory.allocated_bytes()};
}

}  // namespace numoe::engine
