#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/cache/batch_builder.h"
#include "engine/cache/snapshot.h"
#include "engine/drafting/draft_head.h"
#include "engine/model/model_files.h"

namespace numoe::engine {

/// One rank's part of a model and of its drafter, with the memory that it lives in.
class Shard {
 public:
  /// The rank for which a model is laid out.
  struct Owner {
    size_t rank;
    comm::Hosts hosts;
    std::vector<unsigned> nodes = {};
    /// Only the coordinator has the load's cards, with null for idle ones. They must be closed before the
    /// shard goes.
    std::vector<backend::Accelerator*> cards = {};
    bool loads = false;  ///< Else the model is only being measured, and nothing but its header is read.
  };

  /// Checks the files, builds the blocks and gives everything its place in memory, but reads no matrix yet.
  /// The files must last until the weights are read.
  Shard(const ModelFiles& files, const control::Load& load, const Owner& owner);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  ~Shard() = default;

  /// The model's, and that of any draft file. Requires that the weights are not read yet.
  [[nodiscard]] std::vector<WeightLoader*> loaders();
  /// See WeightLoader::read_matrices.
  void read_weights(node::ThreadPool& pool, bool keep_file_cached);

  /// Requires a drafter.
  [[nodiscard]] DrafterTraits drafter_traits() const;
  /// Of the model's page table, or of the drafter's, which is larger.
  [[nodiscard]] size_t most_pages() const { return (drafter_ ? drafter_->pages : pages).page_count(); }
  /// Throws an Error if the step cannot run. Changes nothing.
  void check(const control::Step& step) const;
  /// Collective. See Transformer::forward.
  Rows run(const control::Step& step, backend::CpuBackend& cpus, Observer* observer);

  ShardMemory memory;
  PageTable pages;
  Caches caches;
  ExpertUse expert_use;
  std::optional<WeightLoader> loader;  ///< Until the weights are read.
  std::optional<Transformer> model;

 private:
  /// Its caches are in no snapshot: the coordinator fills them again if need be.
  struct Drafter {
    // Drafts are made before idle sequences have left them room.
    Drafter(const control::Load& load, size_t rank)
        : kind(load.drafter()),
          pages(load.context() + step_outputs(load), load.max_sequences()),
          caches(rank, pages) {}

    control::Drafter kind;
    PageTable pages;
    Caches caches;
    std::optional<WeightLoader> loader;  ///< Of a draft file.
    std::optional<BatchBuilder> batches;
    // It has one of these.
    std::optional<DraftHead> head;
    std::optional<Transformer> model;
  };

  void add_drafter(const ModelFiles& files, const Weights& model_weights, const Architecture& architecture,
                   const Owner& owner);
  [[nodiscard]] Pass begin_pass(const Batch& batch, backend::CpuBackend& cpus, bool uses_cards,
                                Observer* observer = nullptr, ExpertUse* use = nullptr);
  [[nodiscard]] Rows finish_pass(Rows logits) const;
  Rows run_drafter(const control::Step& step, backend::CpuBackend& cpus);

  size_t rank_;
  std::vector<backend::Accelerator*> cards_;
  std::array<backend::Backend*, backend::kDeviceCount> backends_{};  ///< See Pass.
  std::optional<BatchBuilder> batches_;
  std::optional<Drafter> drafter_;
};

}  // namespace numoe::engine
