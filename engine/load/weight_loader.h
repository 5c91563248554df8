#pragma once

#include <set>
#include <string>
#include <vector>

#include "backend/tensors.h"
#include "engine/load/chunks.h"
#include "gguf/model_file.h"
#include "node/thread_pool.h"

namespace numoe::engine {

using backend::Matrix;

/// Reads this rank's rows of a model. Matrices are only checked and reserved when they
/// are asked for, so that a faulty file is refused before the long read.
class WeightLoader {
 public:
  /// What this rank has of the first tensor of a kind, such as "attn_q".
  struct Holding {
    std::string kind;
    Range rows;           ///< Of each matrix.
    size_t matrices = 1;  ///< More in a stack.
  };

  /// Unless it `reads`, all values are 0.
  explicit WeightLoader(const gguf::ModelFile& file, bool reads = true) : file_(file), reads_(reads) {}

  [[nodiscard]] bool reads() const { return reads_; }
  [[nodiscard]] const std::vector<Holding>& holdings() const { return holdings_; }
  void note(const Holding& holding);

  [[nodiscard]] bool has(const std::string& name) const { return file_.tensors().contains(name); }
  [[nodiscard]] bool has_any(const std::string& prefix) const {
    return file_.has_tensor_starting_with(prefix);
  }

  /// Throws an Error if it is missing.
  [[nodiscard]] const gguf::TensorInfo& find(const std::string& name) const;
  /// Also throws if it has another shape, or a type without kernels.
  const gguf::TensorInfo& claim(const std::string& name, const gguf::Shape& shape);

  /// Reads a whole small tensor at once.
  [[nodiscard]] std::vector<float> read_values(const gguf::TensorInfo& tensor) const;

  /// Claims and reads a tensor of I32 numbers, which must be below the `limit`.
  [[nodiscard]] std::vector<uint32_t> read_indices(const std::string& name, const gguf::Shape& shape,
                                                   size_t limit);

  /// The matrix's panels are filled by `read_matrices`.
  Matrix reserve_matrix(Memory& memory, const gguf::TensorInfo& tensor, const RowMap& source_rows,
                        Range own_rows);
  /// The same for a matrix whose columns are rows of the tensor. It is F32, since blocks of quantised weights
  /// run along rows, and rounding again would change the model.
  Matrix reserve_transpose(Memory& memory, const gguf::TensorInfo& tensor, const RowMap& source_rows,
                           size_t columns);

  /// Says that the tensors whose names start so play no part in the forward pass.
  void ignore(const std::string& prefix);
  /// Unless it is known to be harmless, a tensor that nothing claimed belongs to a variant of the model that
  /// we would run wrongly.
  void refuse_unclaimed() const;

  [[nodiscard]] std::span<const Chunk> chunks() const { return chunks_; }
  /// Says that some memory has its matrices already.
  void leave_out(const Memory& memory) {
    std::erase_if(chunks_, [&](const Chunk& chunk) { return chunk.memory == &memory; });
  }

  /// See read_chunks.
  void read_matrices(node::ThreadPool& pool, bool keep_file_cached = true) {
    read_chunks(file_, std::move(chunks_), pool, keep_file_cached);
  }

 private:
  void claim(const gguf::TensorInfo& tensor, const gguf::Shape& shape);

  const gguf::ModelFile& file_;
  bool reads_;
  std::vector<Holding> holdings_;
  std::set<std::string> claimed_;
  std::vector<Chunk> chunks_;
};

}  // namespace numoe::engine
