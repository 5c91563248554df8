#include "engine/shard.h"

#include <malloc.h>

#include "engine/families/families.h"

namespace numoe::engine {

Shard::Shard(const control::Load& load, const Agreement& agreement, node::ThreadPool& pool,
             comm::Group& group)
    : kernels_(*agreement.instruction_set.kernels),
      pool_(pool),
      group_(group),
      plan_{group.size(), load.attention_on_coordinator(), load.whole_experts()},
      weight_memory_(agreement.seat.nodes),
      cache_memory_(agreement.seat.nodes),
      scratch_memory_(agreement.seat.nodes),
      file_(load.model_path()) {
  loader_.emplace(*file_, weight_memory_);
  PageTable pages(load.context(), load.max_sequences());
  Workspace workspace(scratch_memory_, load.max_step_tokens());
  const Site site{.plan = plan_,
                  .rank = group.rank(),
                  .threads = pool.size(),
                  .loader = *loader_,
                  .workspace = workspace,
                  .cache_memory = cache_memory_,
                  .cache_pages = pages.page_count(),
                  .key_type = cache_type(load.key_type()),
                  .value_type = cache_type(load.value_type())};
  model_.emplace(build_model(*file_, site));
  loader_->refuse_unclaimed();

  batch_.emplace(load.max_step_tokens(), model_->vocabulary_size(), std::move(pages));
  // Every input of a product is in the workspace, and no encoding of it is larger than its floats.
  products_.emplace(kernels_, pool, scratch_memory_, workspace.most_products(),
                    scratch_memory_.allocated_bytes());
}

void Shard::read_weights() {
  loader_->read_matrices(pool_);
  loader_.reset();
  file_.reset();
  malloc_trim(0);  // The header held a whole tokenizer.
}

Rows Shard::run(const control::Step& step) {
  batch_->assign(step);
  return model_->forward({*batch_, kernels_, pool_, *products_, group_, group_.rank() < plan_.leads()});
}

}  // namespace numoe::engine
