#include "engine/shard.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include "engine/bandwidth.h"
#include "engine/offload/gpu_needs.h"

namespace numoe::engine {

Shard::Shard(const control::Load& load, const Agreement& agreement, node::ThreadPool& pool,
             comm::Group& group)
    : kernels_(agreement.instruction_set.kernels),
      pool_(pool),
      group_(group),
      device_(load.has_gpu() && group.rank() == 0 ? gpu::open(measure_gpu_needs(load, group.size()).sizes)
                                                  : nullptr),
      layout_(load, {group.rank(), group.size(), pool.size(), agreement.seat.nodes, device_.get()}) {
  const auto has_value_type = [&](const Cache& cache) {
    return cache.shape().type.name == load.value_type();
  };
  // The default type may not have been asked for.
  if (group.rank() == 0 && load.value_type() != "f16" &&
      std::ranges::none_of(layout_.caches.all(), has_value_type))
    spdlog::warn(
        "-ctv does nothing here: this model caches one latent for keys and values, of the type -ctk gives");

  if (device_) {
    for (const std::span<const std::byte> buffers : layout_.scratch_memory.used_spans())
      device_->pin(buffers);
  }
  batch_.emplace(load.max_step_tokens(), layout_.model->vocabulary_size(), layout_.pages,
                 std::ranges::any_of(layout_.caches.all(), &Cache::is_ring));
  // An input may have an encoding for each of up to four types, each smaller than its floats. The workspace
  // has more buffers than that of every input's size.
  products_.emplace(kernels_, pool, layout_.scratch_memory, layout_.workspace.most_products(),
                    layout_.scratch_memory.allocated_bytes());
}

void Shard::read_weights(bool keep_file_cached) {
  layout_.loader->read_matrices(pool_, keep_file_cached);
  layout_.loader.reset();
  layout_.file.reset();
  malloc_trim(0);  // The header held a whole tokenizer.
  if (device_ && layout_.offload->streams) prepare_streaming();
}

void Shard::prepare_streaming() {
  const std::vector<std::span<const std::byte>> spans = layout_.weight_memory.used_spans();
  for (const std::span<const std::byte> weights : spans) device_->pin(weights);
  layout_.offload->balance.link_bytes = StreamBalance::Rate(
      device_->measure_stream(std::ranges::max(spans, {}, &std::span<const std::byte>::size)));
}

control::Measurement Shard::measure(const control::Measure& request) {
  control::Measurement result;
  result.set_weight_bytes_read(products_->weight_bytes());
  if (request.read_streams() != 0)
    result.set_bytes_per_second(
        measure_read_bandwidth(layout_.weight_memory, kernels_, pool_, request.read_streams()));
  return result;
}

Rows Shard::run(const control::Step& step) {
  batch_->assign(step);
  if (device_) {
    gpu_runs_.clear();
    for (const Batch::Run& run : batch_->runs())
      gpu_runs_.push_back({run.sequence.index, run.sequence.pages, run.positions});
    device_->begin_step(gpu_runs_);
  }
  const Rows logits = layout_.model->forward(
      {*batch_, kernels_, pool_, *products_, group_, group_.rank() < layout_.plan.leads()});
  // With logits, it has finished already.
  if (device_ && logits.count == 0) device_->wait();
  return logits;
}

}  // namespace numoe::engine
