#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "backend/accelerator.h"
#include "backend/activations.h"
#include "backend/workspace.h"
#include "engine/cache/cache.h"
#include "engine/load/expert_directory.h"
#include "engine/load/weight_loader.h"
#include "node/arena.h"

namespace numoe::engine {

using backend::Activations;
using backend::Norm;
using backend::Readers;
using backend::Rows;
using backend::Workspace;

struct CardMemory {
  /// Without the `card`, it is only counted.
  CardMemory(backend::Accelerator* card, size_t step_tokens) : all(card), workspace(all, step_tokens) {}

  backend::DeviceMemory all;
  Workspace workspace;
};

/// The memory that one rank's part of a model lives in.
struct ShardMemory {
  /// `opened` has the load's cards, or is empty.
  ShardMemory(const std::vector<unsigned>& nodes, std::span<backend::Accelerator* const> opened,
              const control::Load& load)
      : weights(nodes),
        vectors(nodes),
        cache(nodes),
        scratch(nodes),
        workspace(scratch, load.max_step_tokens()) {
    while (std::cmp_less(cards.size(), load.gpu().cards_size()))
      cards.emplace_back(opened.empty() ? nullptr : opened[cards.size()], load.max_step_tokens());
  }

  [[nodiscard]] size_t weight_bytes() const { return weights.allocated_bytes() + vectors.allocated_bytes(); }

  node::Arena
      weights;  ///< Only what WeightLoader::read_matrices fills, so that it can be shared before that.
  node::Arena vectors;  ///< The small weights, which are written as the blocks are built.
  node::Arena cache;
  node::Arena scratch;
  Workspace workspace;
  std::deque<CardMemory> cards;
  ExpertDirectory experts;
};

/// Where a matrix is in a file: a whole tensor, or some rows of one that fuses several matrices.
struct MatrixSource {
  std::string name;
  size_t depth;
  size_t tensor_rows;
  RowMap rows = rows_from(0);
  bool may_have_scale = true;  ///< Whether a ".scale" tensor beside it is a factor of its weights.
  size_t slices = 1;           ///< The tensor may also have its rows as a stack of so many.
};

inline bool can_stream_experts(const control::Load& load) {
  return load.gpu().streaming() != control::GpuLoad::NEVER &&
         load.max_step_tokens() >= backend::StreamBalance::kLeastTokens;
}

/// What a block is built from: the tensors of one layer, or those outside all layers, and the plan and the
/// memory by which this rank takes its share of them. Names lack the layer's prefix and the ending.
class Weights {
 public:
  static constexpr const char* kUsualEnding = ".weight";

  Weights(const control::Load& load, size_t rank, Plan plan, ShardMemory& memory, WeightLoader& loader,
          Caches& caches)
      : load_(load), rank_(rank), plan_(std::move(plan)), memory_(memory), loader_(loader), caches_(caches) {}

  [[nodiscard]] Weights layer(size_t index) const;
  /// The tensors outside all layers, placed as these are.
  [[nodiscard]] Weights outside_layers() const {
    Weights weights = *this;
    weights.prefix_.clear();
    return weights;
  }
  [[nodiscard]] size_t layer_index() const { return layer_; }

  // The same tensors, placed elsewhere.
  [[nodiscard]] Weights placed(Plan plan) const;
  /// Where the CPUs can read them.
  [[nodiscard]] Weights on_host() const { return placed(plan_.on(Device::kCpu)); }
  /// With the output matrix.
  [[nodiscard]] Weights at_output() const { return placed(plan_.at_output(load_)); }
  /// With the layer's routed experts, which a device may leave to the host or to another.
  [[nodiscard]] Weights at_experts() const;

  [[nodiscard]] bool is_on_host() const { return plan_.device == Device::kCpu; }
  /// Requires a card. Null on the other ranks, and while a model is only being measured.
  [[nodiscard]] backend::Accelerator* accelerator() const { return on_card().all.device(); }
  /// Whether large steps may send a device the experts that it left to the host; see ExpertStream.
  [[nodiscard]] bool may_stream_experts() const { return can_stream_experts(load_); }
  [[nodiscard]] bool must_stream_experts() const {
    return load_.gpu().streaming() == control::GpuLoad::ALWAYS;
  }
  /// How many of them the layer's device has room for; see ExpertCache.
  [[nodiscard]] size_t cached_experts() const;
  [[nodiscard]] ExpertDirectory& expert_directory() const { return memory_.experts; }

  [[nodiscard]] const control::Load& load() const { return load_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] Range own(const Shares& shares) const { return shares[rank_]; }
  /// Whether to log warnings. Only one rank does, and not while it only measures the model.
  [[nodiscard]] bool warns() const { return loader_.reads() && rank_ == 0; }
  [[nodiscard]] Workspace& workspace() const {
    return is_in_gpu_memory() ? on_card().workspace : memory_.workspace;
  }
  // Tables that travel between ranks, in buffers of the workspace.
  [[nodiscard]] Activations by_column(const std::string& name, size_t width, Shares columns,
                                      const Readers& readers, size_t rows_per_token = 1) const {
    return Activations::by_column(memory_.workspace, name, workspace().rows(name, width, rows_per_token),
                                  std::move(columns), readers);
  }
  /// The leads compute it.
  [[nodiscard]] Activations by_token(const std::string& name, Rows room, const Readers& readers = {}) const {
    return Activations::by_token(memory_.workspace, name, room, plan_.leads(), readers);
  }
  [[nodiscard]] Caches& caches() const { return caches_; }
  /// A cache takes the host's memory only as it fills. It belongs to this network, unless it is to go `among`
  /// others.
  [[nodiscard]] const Cache& add_cache(CacheShape shape, Caches* among = nullptr) const {
    return (among != nullptr ? *among : caches_).add(std::move(shape), in_place_of(memory_.cache));
  }

  /// For a cache of which a token reads only `history` rows before its own, and a step adds `added` before it
  /// reads. An MTP block keeps all, since it must be able to go back to any position.
  [[nodiscard]] Retention recent(size_t history, size_t added = 0) const {
    return is_mtp_block() ? Retention{} : Retention{history + std::max(added, kMostRevocableTokens), history};
  }
  /// Gives the rows, which have `heads` side by side, a cache in f32.
  [[nodiscard]] backend::History history(Rows rows, const Shares& heads, size_t reach) const {
    const size_t count = std::ranges::max(heads, {}, &Range::end).end;
    return {rows, add_cache({cache_type(control::CACHE_F32), rows.width / count, heads, recent(reach)}),
            reach};
  }

  /// Says that the tensors whose names start so play no part in the forward pass.
  void ignore(const std::string& start) const { loader_.ignore(prefix_ + start); }
  [[nodiscard]] bool has(const std::string& name, const char* ending = kUsualEnding) const {
    return loader_.has(prefix_ + name + ending);
  }
  [[nodiscard]] bool has_any_tensor() const { return loader_.has_any(prefix_); }
  /// Of the names that converters give one tensor, the one that the file has, or else the first.
  [[nodiscard]] std::string spelling(std::initializer_list<std::string> names) const {
    const auto* found = std::ranges::find_if(names, [&](const std::string& name) { return has(name); });
    return found != names.end() ? *found : *names.begin();
  }
  [[nodiscard]] bool is_mtp_block() const { return has("nextn.eh_proj"); }
  /// For tensors that a block takes as optional, but without which a family would run wrongly.
  void require(std::initializer_list<const char*> names) const {
    for (const char* name : names) static_cast<void>(shape(name));
  }
  [[nodiscard]] gguf::Shape shape(const std::string& name) const {
    return loader_.find(prefix_ + name + kUsualEnding).shape;
  }

  /// Requires that the tensor was loaded. It works on ranks that own none of it, too.
  [[nodiscard]] const kernels::WeightFormat* format(const std::string& name) const {
    return &format_of(loader_.find(prefix_ + name + kUsualEnding));
  }

  /// All values of a small tensor, for a block that rearranges them. Extents of 1 may be anywhere.
  [[nodiscard]] std::vector<float> values(const std::string& name, const gguf::Shape& shape,
                                          const char* ending = kUsualEnding) const;
  /// Numbers below the `limit`, in the host's memory.
  [[nodiscard]] std::span<const uint32_t> indices(const std::string& name, const gguf::Shape& shape,
                                                  size_t limit) const;
  /// Copies values into the memory of the weights.
  template <typename Value>
  [[nodiscard]] std::span<const Value> keep_any(std::span<const Value> values) const {
    Memory& memory = in_place_of(memory_.vectors);
    const std::span<Value> kept = memory.allocate<Value>(values.size());
    if (loader_.reads())
      memory.copy({std::as_writable_bytes(kept).data(), std::as_bytes(values).data(), values.size_bytes()});
    return kept;
  }
  [[nodiscard]] std::span<const float> keep(std::span<const float> values) const { return keep_any(values); }

  [[nodiscard]] std::span<const float> vector(const std::string& name, size_t size,
                                              const char* ending = kUsualEnding) const {
    return keep(values(name, size, ending));
  }
  /// Empty if the file has none.
  [[nodiscard]] std::span<const float> optional_vector(const std::string& name, size_t size,
                                                       const char* ending = kUsualEnding) const;

  [[nodiscard]] Norm norm(const std::string& name, size_t size, float epsilon) const {
    return {size, vector(name, size).data(), epsilon};
  }
  /// One that does nothing if the file has none.
  [[nodiscard]] Norm optional_norm(const std::string& name, size_t size, float epsilon) const {
    return has(name) ? norm(name, size, epsilon) : Norm{};
  }

  /// With its bias and scale, if the file has them.
  [[nodiscard]] Matrix matrix(const MatrixSource& source, const Shares& rows) const;
  /// A matrix of few rows in F32, whole on each lead. It is cut after every `piece` columns, so that threads
  /// can share it.
  [[nodiscard]] std::vector<Matrix> pieces(const std::string& name, size_t depth, size_t rows,
                                           size_t piece) const;
  /// This rank's matrices out of a stack of `count`, which are experts or heads.
  [[nodiscard]] std::vector<Matrix> stack(const MatrixSource& source, size_t count, const Shares& matrices,
                                          const Shares& rows) const;
  /// All matrices of a stack with all their rows, but no weights. Only the coordinator has their biases.
  [[nodiscard]] std::vector<Matrix> outlines(const MatrixSource& source, size_t count, size_t rows) const;
  /// As `stack`, for the transposes of the matrices' first `columns` rows, each whole.
  [[nodiscard]] std::vector<Matrix> transposed_stack(const MatrixSource& source, size_t count,
                                                     const Shares& matrices, size_t columns) const;

 private:
  using Reserve = FunctionRef<Matrix(const gguf::TensorInfo&, const RowMap&)>;

  [[nodiscard]] CardMemory& on_card() const { return memory_.cards.at(backend::card_of(plan_.device)); }
  [[nodiscard]] bool is_in_gpu_memory() const { return !is_on_host() && rank_ == 0; }
  [[nodiscard]] Memory& in_place_of(Memory& on_host) const {
    return is_in_gpu_memory() ? on_card().all : on_host;
  }

  /// Empty if the stack has none.
  [[nodiscard]] std::vector<float> stacked_biases(const MatrixSource& source, size_t count) const;
  /// Gives a matrix the entries of a tensor's biases, if it has any, that belong to its rows.
  void add_bias(Matrix& matrix, std::span<const float> biases, const RowMap& rows) const;
  /// The factor of each matrix in a stack, which some tensors, such as NVFP4's, have beside them.
  [[nodiscard]] std::vector<float> scales(const MatrixSource& source, size_t count) const;
  [[nodiscard]] std::vector<Matrix> reserve_stack(const MatrixSource& source, size_t count, Range matrices,
                                                  Reserve reserve) const;

  const control::Load& load_;
  size_t rank_;
  Plan plan_;
  ShardMemory& memory_;
  WeightLoader& loader_;
  Caches& caches_;
  std::string prefix_;
  size_t layer_ = 0;
};

}  // namespace numoe::engine
