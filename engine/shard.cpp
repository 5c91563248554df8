#include "engine/shard.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include "engine/bandwidth.h"
#include "engine/families/families.h"

namespace numoe::engine {
namespace {

gguf::Value value_of(const control::KeyOverride& key) {
  if (key.has_integer()) return key.integer();
  if (key.has_real()) return key.real();
  return key.text();
}

}  // namespace

Shard::Shard(const control::Load& load, const Agreement& agreement, node::ThreadPool& pool,
             comm::Group& group)
    : kernels_(agreement.instruction_set.kernels),
      pool_(pool),
      group_(group),
      plan_{group.size(), load.attention_on_coordinator(), load.whole_experts()},
      weight_memory_(agreement.seat.nodes),
      cache_memory_(agreement.seat.nodes),
      scratch_memory_(agreement.seat.nodes),
      pages_(load.context(), load.max_sequences()),
      caches_(group.rank(), pages_, cache_memory_),
      file_(load.model_path()) {
  for (const control::KeyOverride& key : load.overrides()) file_->override_key(key.key(), value_of(key));
  loader_.emplace(*file_, weight_memory_);
  Workspace workspace(scratch_memory_, load.max_step_tokens());
  const Site site{.plan = plan_,
                  .rank = group.rank(),
                  .threads = pool.size(),
                  .loader = *loader_,
                  .workspace = workspace,
                  .caches = caches_,
                  .key_type = cache_type(load.key_type()),
                  .value_type = cache_type(load.value_type())};
  model_.emplace(build_model(*file_, site));
  loader_->refuse_unclaimed();
  const auto has_value_type = [&](const Cache& cache) { return &cache.shape().type == &site.value_type; };
  // The default type may not have been asked for.
  if (site.rank == 0 && load.value_type() != "f16" && std::ranges::none_of(caches_.all(), has_value_type))
    spdlog::warn(
        "-ctv does nothing here: this model caches one latent for keys and values, of the type -ctk gives");

  batch_.emplace(load.max_step_tokens(), model_->vocabulary_size(), pages_,
                 std::ranges::any_of(caches_.all(), &Cache::is_ring));
  // An input may have an encoding for each of up to four types, each smaller than its floats. The workspace
  // has more buffers than that of every input's size.
  products_.emplace(kernels_, pool, scratch_memory_, workspace.most_products(),
                    scratch_memory_.allocated_bytes());
}

void Shard::read_weights(bool keep_file_cached) {
  loader_->read_matrices(pool_, keep_file_cached);
  loader_.reset();
  file_.reset();
  malloc_trim(0);  // The header held a whole tokenizer.
}

control::Measurement Shard::measure(const control::Measure& request) {
  control::Measurement result;
  result.set_weight_bytes_read(products_->weight_bytes());
  if (request.read_streams() != 0)
    result.set_bytes_per_second(
        measure_read_bandwidth(weight_memory_, kernels_, pool_, request.read_streams()));
  return result;
}

Rows Shard::run(const control::Step& step) {
  batch_->assign(step);
  return model_->forward({*batch_, kernels_, pool_, *products_, group_, group_.rank() < plan_.leads()});
}

}  // namespace numoe::engine
