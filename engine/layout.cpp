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

Layout::Layout(const control::Load& load, const Owner& owner)
    : plan{owner.ranks, load.attention_on_coordinator(), load.whole_experts()},
      step_outputs(load.max_step_outputs() != 0 ? load.max_step_outputs() : load.max_step_tokens()),
      weight_memory(owner.nodes),
      cache_memory(owner.nodes),
      scratch_memory(owner.nodes),
      gpu_memory(owner.device),
      workspace(scratch_memory, load.max_step_tokens()),
      gpu_workspace(gpu_memory, load.max_step_tokens()),
      pages(load.context(), load.max_sequences()),
      caches(owner.rank, pages),
      file(load.model_path()) {
  for (const control::KeyOverride& key : load.overrides()) file->override_key(key.key(), value_of(key));
  loader.emplace(*file);
  if (load.has_gpu()) offload.emplace(Offload{load.gpu(), owner.device});

  const auto site = [&](Plan own_plan, bool on_gpu) {
    const auto memory = [&](Memory& of_rank) -> Memory& { return on_gpu ? gpu_memory : of_rank; };
    return Site{.plan = own_plan,
                .rank = owner.rank,
                .threads = owner.threads,
                .step_outputs = step_outputs,
                .warns = owner.warns,
                .loader = *loader,
                .weight_memory = memory(weight_memory),
                .cache_memory = memory(cache_memory),
                .workspace = on_gpu ? gpu_workspace : workspace,
                .caches = caches,
                .key_type = cache_type(load.key_type()),
                .value_type = cache_type(load.value_type()),
                .offload = offload ? &*offload : nullptr};
  };
  if (offload) {
    offload->on_gpu.emplace(site({.ranks = plan.ranks, .coordinator_alone = true}, owner.rank == 0));
    offload->behind_gpu.emplace(site({plan.ranks, true, plan.whole_experts}, false));
  }
  model.emplace(build_model(*file, site(plan, false)));
  loader->refuse_unclaimed();
}

}  // namespace numoe::engine
