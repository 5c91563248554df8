#include "engine/load/weight_loader.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/progress.h"

namespace numoe::engine {
namespace {

using kernels::kPanelRows;

/// Large enough for a disk, and for threads seldom to fault in the same huge page.
constexpr size_t kChunkBytes = 4 * kMiB;
constexpr size_t kChunksAhead = 8;

const kernels::WeightFormat& format_of(const gguf::TensorInfo& tensor) {
  return *kernels::find_weight_format(tensor.type->name);
}

std::string describe(const gguf::Shape& shape) {
  return fmt::format("[{}]", fmt::join(std::span(shape.extents).first(shape.dimensions()), ", "));
}

/// Reads rows as the file stores them, with one call for each run of neighbours.
void read_rows(const File& file, const gguf::TensorInfo& tensor, const RowMap& source_rows, Range rows,
               std::vector<std::byte>& stored) {
  const size_t row_bytes = tensor.row_bytes();
  stored.resize(rows.size() * row_bytes);
  for (size_t row = rows.begin, run = 0; row < rows.end; row += run) {
    const size_t first = source_rows(row);
    for (run = 1; row + run < rows.end && source_rows(row + run) == first + run;) ++run;
    file.read_at(tensor.offset + first * row_bytes,
                 std::span(stored).subspan((row - rows.begin) * row_bytes, run * row_bytes));
  }
}

std::vector<float> decode_rows(const gguf::TensorInfo& tensor, std::span<const std::byte> stored) {
  const size_t depth = tensor.shape.depth();
  std::vector<float> values(stored.size() / tensor.row_bytes() * depth);
  for (size_t row = 0; row * depth < values.size(); ++row)
    format_of(tensor).decode_row(&stored[row * tensor.row_bytes()], {&values[row * depth], depth});
  return values;
}

void pack_transpose(std::span<const float> values, size_t rows, std::byte* panels) {
  const size_t depth = values.size() / rows;
  std::vector<float> transpose(values.size());
  for (size_t i = 0; i < values.size(); ++i) transpose[i % rows * depth + i / rows] = values[i];
  for (size_t row = 0; row < rows; row += kPanelRows, panels += kernels::kF32Format.panel_bytes(depth)) {
    kernels::kF32Format.pack_panel({reinterpret_cast<const std::byte*>(&transpose[row * depth]),
                                    std::min(kPanelRows, rows - row), depth},
                                   panels);
  }
}

void refuse_types_without_kernels(const gguf::ModelFile& file) {
  std::map<std::string_view, std::string> examples;
  for (const auto& [name, tensor] : file.tensors()) {
    if (kernels::find_weight_format(tensor.type->name) == nullptr) {
      examples.emplace(tensor.type->name, fmt::format("{} (tensor '{}')", tensor.type->name, name));
    }
  }
  if (examples.empty()) return;
  std::vector<std::string_view> refused;
  refused.reserve(examples.size());
  for (const auto& [type, example] : examples) refused.push_back(example);
  throw Error(
      "'{}' has weight types that numoe does not run: {}; use a file of the model in a plain Q or IQ type, "
      "not a trellis, ternary or repacked one",
      file.name(), fmt::join(refused, ", "));
}

}  // namespace

WeightLoader::WeightLoader(const gguf::ModelFile& file, node::Arena& memory) : file_(file), memory_(memory) {
  refuse_types_without_kernels(file);
}

const gguf::TensorInfo& WeightLoader::find(const std::string& name) const {
  if (!has(name))
    throw Error("'{}' has no tensor '{}'; download or convert the model again", file_.name(), name);
  return file_.tensors().at(name);
}

const gguf::TensorInfo& WeightLoader::claim(const std::string& name, const gguf::Shape& shape) {
  const gguf::TensorInfo& tensor = find(name);
  if (tensor.shape != shape) {
    throw Error(
        "'{}': tensor '{}' has the shape {}, but the model's keys call for {}; download or convert the model "
        "again",
        file_.name(), name, describe(tensor.shape), describe(shape));
  }
  claimed_.insert(name);
  return tensor;
}

std::vector<float> WeightLoader::read_values(const gguf::TensorInfo& tensor) const {
  std::vector<std::byte> stored;
  read_rows(file_.open_shard(tensor), tensor, rows_from(0), {0, tensor.shape.all_rows()}, stored);
  return decode_rows(tensor, stored);
}

std::span<const float> WeightLoader::keep(std::span<const float> values) {
  const std::span<float> kept = memory_.allocate<float>(values.size());
  std::ranges::copy(values, kept.begin());
  return kept;
}

Matrix WeightLoader::reserve_matrix(const gguf::TensorInfo& tensor, const RowMap& source_rows,
                                    Range own_rows) {
  const kernels::WeightFormat& format = format_of(tensor);
  const size_t panel_bytes = format.panel_bytes(tensor.shape.depth());
  const size_t panel_count = ceil_div(own_rows.size(), kPanelRows);
  std::byte* panels = memory_.allocate<std::byte>(panel_count * panel_bytes).data();

  const size_t chunk_panels = ceil_div(kChunkBytes, panel_bytes);
  for (size_t panel = 0; panel < panel_count; panel += chunk_panels) {
    const Range rows =
        Range{panel, panel + chunk_panels}.scaled(kPanelRows).shifted(own_rows.begin).overlap(own_rows);
    chunks_.push_back({&tensor, source_rows, rows, panels + panel * panel_bytes, false});
  }
  return {&format, panels, tensor.shape.depth(), own_rows, {}};
}

Matrix WeightLoader::reserve_transpose(const gguf::TensorInfo& tensor, const RowMap& source_rows,
                                       size_t columns) {
  const size_t rows = tensor.shape.depth();
  std::byte* panels =
      memory_.allocate<std::byte>(ceil_div(rows, kPanelRows) * kernels::kF32Format.panel_bytes(columns))
          .data();
  chunks_.push_back({&tensor, source_rows, {0, columns}, panels, true});
  return {&kernels::kF32Format, panels, columns, {0, rows}, {}};
}

void WeightLoader::ignore(const std::string& prefix) {
  for (auto next = file_.tensors().lower_bound(prefix);
       next != file_.tensors().end() && next->first.starts_with(prefix); ++next) {
    claimed_.insert(next->first);
  }
}

void WeightLoader::refuse_unclaimed() const {
  for (const auto& [name, tensor] : file_.tensors()) {
    if (!claimed_.contains(name)) {
      throw Error(
          "'{}' is a variant of its family that numoe does not run: it has a tensor '{}'; use another model",
          file_.name(), name);
    }
  }
}

Range WeightLoader::Chunk::stored_bytes() const {
  size_t first = SIZE_MAX;
  size_t last = 0;
  for (size_t row = rows.begin; row < rows.end; ++row) {
    first = std::min(first, source_rows(row));
    last = std::max(last, source_rows(row));
  }
  return Range{first, last + 1}.scaled(tensor->row_bytes()).shifted(tensor->offset);
}

void WeightLoader::read_chunk(const Chunk& chunk, const File& file, std::vector<std::byte>& buffer) const {
  const gguf::TensorInfo& tensor = *chunk.tensor;
  const kernels::WeightFormat& format = format_of(tensor);
  const size_t depth = tensor.shape.depth();
  if (chunk.is_transposed) {
    read_rows(file, tensor, chunk.source_rows, chunk.rows, buffer);
    return pack_transpose(decode_rows(tensor, buffer), depth, chunk.panels);
  }
  // A panel at a time, so that the rows are still in cache when they are packed.
  std::byte* panel = chunk.panels;
  for (size_t first = chunk.rows.begin; first < chunk.rows.end;
       first += kPanelRows, panel += format.panel_bytes(depth)) {
    const Range rows = chunk.rows.overlap({first, first + kPanelRows});
    read_rows(file, tensor, chunk.source_rows, rows, buffer);
    format.pack_panel({buffer.data(), rows.size(), depth}, panel);
  }
}

void WeightLoader::read_matrices(node::ThreadPool& pool, bool keep_file_cached) {
  const auto bytes_of = [](const Chunk& chunk) { return chunk.rows.size() * chunk.tensor->row_bytes(); };
  uint64_t total_bytes = 0;
  for (const Chunk& chunk : chunks_) total_bytes += bytes_of(chunk);
  std::ranges::sort(chunks_, {}, [](const Chunk& chunk) {
    return std::tuple(chunk.tensor->shard, chunk.tensor->offset, chunk.source_rows(chunk.rows.begin));
  });

  Progress progress("loading the coordinator's weights", total_bytes);
  const size_t ahead = pool.size() + kChunksAhead;
  std::mutex mutex;
  std::exception_ptr failure;
  std::vector<std::vector<std::byte>> buffers(pool.size());
  pool.run(chunks_.size(), [&](size_t index, size_t thread) {
    try {
      if (const std::scoped_lock lock(mutex); failure) return;
      // The disk works on later chunks while this one is packed.
      for (size_t next = index == 0 ? 0 : index + ahead; next <= index + ahead && next < chunks_.size();
           ++next)
        file_.open_shard(*chunks_[next].tensor).will_read(chunks_[next].stored_bytes());
      const File file = file_.open_shard(*chunks_[index].tensor);
      file.expect_no_order();
      read_chunk(chunks_[index], file, buffers[thread]);
      if (!keep_file_cached) file.will_not_read(chunks_[index].stored_bytes());
      const std::scoped_lock lock(mutex);
      progress.advance(bytes_of(chunks_[index]));
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  chunks_.clear();
}

}  // namespace numoe::engine
