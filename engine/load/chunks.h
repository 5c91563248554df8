#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "base/executor.h"
#include "base/memory.h"
#include "base/progress.h"
#include "gguf/model_file.h"
#include "kernels/formats/weight_format.h"
#include "node/thread_pool.h"

namespace numoe::engine {

/// Gives the row of a tensor that holds each row of a matrix, since files fuse and interleave matrices.
using RowMap = std::function<size_t(size_t)>;

inline RowMap rows_from(size_t first) {
  return [=](size_t row) { return first + row; };
}

/// Runs of `run` rows, of which one starts every `period` rows from `first` on.
inline RowMap runs_of_rows(size_t first, size_t run, size_t period) {
  return [=](size_t row) { return first + row / run * period + row % run; };
}

/// Neighbouring rows of a matrix, which one thread reads and packs at a time.
struct Chunk {
  const gguf::TensorInfo* tensor;
  RowMap source_rows;
  Range rows;
  const Memory* memory;
  std::byte* panels;
  bool is_transposed = false;  ///< The rows become columns of an F32 matrix.
};

/// Requires a type that has kernels.
inline const kernels::WeightFormat& format_of(const gguf::TensorInfo& tensor) {
  return *kernels::find_weight_format(tensor.type->name);
}

std::vector<float> read_as_floats(const File& file, const gguf::TensorInfo& tensor, const RowMap& source_rows,
                                  Range rows);

/// Packs rows of `depth` values as an F32 matrix.
void pack_floats(std::span<const float> values, size_t depth, std::byte* panels);

/// Fills the chunks' panels. Unless told to keep the file in the page cache, it drops each part after reading
/// it.
void read_chunks(const gguf::ModelFile& file, std::vector<Chunk> chunks, node::ThreadPool& pool,
                 bool keep_file_cached);

/// Runs `count` tasks that each return the bytes that they read. Unlike a pool's usual tasks they may throw:
/// the rest are then left out, and the caller gets the exception.
inline void run_reads(Executor& pool, size_t count, Progress& progress,
                      FunctionRef<size_t(size_t index, size_t thread)> read) {
  std::mutex mutex;
  std::exception_ptr failure;
  pool.run(count, [&](size_t index, size_t thread) {
    try {
      if (const std::scoped_lock lock(mutex); failure) return;
      const size_t bytes = read(index, thread);
      const std::scoped_lock lock(mutex);
      progress.advance(bytes);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace numoe::engine
