#include "engine/load/chunks.h"

namespace numoe::engine {
namespace {

using kernels::kPanelRows;

/// How far the disk is asked to be ahead of the threads.
constexpr size_t kReadAheadBytes = 64 * kMiB;

size_t bytes_of(const Chunk& chunk) { return chunk.rows.size() * chunk.tensor->row_bytes(); }

/// Visits the place in the file of each run of rows that are neighbours there too.
void for_each_run(const gguf::TensorInfo& tensor, const RowMap& source_rows, Range rows,
                  FunctionRef<void(Range bytes)> visit) {
  for (size_t row = rows.begin, run = 0; row < rows.end; row += run) {
    const size_t first = source_rows(row);
    for (run = 1; row + run < rows.end && source_rows(row + run) == first + run;) ++run;
    visit(Range{first, first + run}.scaled(tensor.row_bytes()).shifted(tensor.offset));
  }
}

void read_rows(const File& file, const gguf::TensorInfo& tensor, const RowMap& source_rows, Range rows,
               std::vector<std::byte>& stored) {
  stored.resize(rows.size() * tensor.row_bytes());
  std::span<std::byte> rest = stored;
  for_each_run(tensor, source_rows, rows, [&](Range bytes) {
    file.read_at(bytes.begin, rest.first(bytes.size()));
    rest = rest.subspan(bytes.size());
  });
}

void pack_transpose(std::span<const float> values, size_t rows, std::byte* panels) {
  const size_t depth = values.size() / rows;
  std::vector<float> transpose(values.size());
  for (size_t i = 0; i < values.size(); ++i) transpose[i % rows * depth + i / rows] = values[i];
  pack_floats(transpose, depth, panels);
}

void pack_chunk(const Chunk& chunk, const File& file, std::vector<std::byte>& buffer, std::byte* panel,
                Pulse& pulse) {
  const gguf::TensorInfo& tensor = *chunk.tensor;
  const kernels::WeightFormat& format = format_of(tensor);
  const size_t depth = tensor.shape.depth();
  if (chunk.is_transposed)
    return pack_transpose(read_as_floats(file, tensor, chunk.source_rows, chunk.rows), depth, panel);
  // A panel at a time, so that the rows are still in cache when they are packed.
  for (size_t first = chunk.rows.begin; first < chunk.rows.end;
       first += kPanelRows, panel += format.panel_bytes(depth)) {
    const Range rows = chunk.rows.overlap({first, first + kPanelRows});
    read_rows(file, tensor, chunk.source_rows, rows, buffer);
    format.pack_panel({buffer.data(), rows.size(), depth}, panel);
    pulse.beat();  // Many threads on one slow disk may all take long over a whole chunk.
  }
}

size_t packed_bytes_of(const Chunk& chunk) {
  const size_t depth = chunk.tensor->shape.depth();
  return chunk.is_transposed
             ? ceil_div(depth, kPanelRows) * kernels::kF32Format.panel_bytes(chunk.rows.size())
             : ceil_div(chunk.rows.size(), kPanelRows) * format_of(*chunk.tensor).panel_bytes(depth);
}

struct Buffers {
  std::vector<std::byte> stored;
  std::vector<std::byte> packed;
};

void read_chunk(const Chunk& chunk, const File& file, Buffers& buffers, Pulse& pulse) {
  if (chunk.memory->is_addressable()) return pack_chunk(chunk, file, buffers.stored, chunk.panels, pulse);
  buffers.packed.resize(packed_bytes_of(chunk));
  pack_chunk(chunk, file, buffers.stored, buffers.packed.data(), pulse);
  chunk.memory->copy({chunk.panels, buffers.packed.data(), buffers.packed.size()});
}

/// For each chunk, the later ones to ask the disk for when its turn comes.
std::vector<Range> plan_read_ahead(std::span<const Chunk> chunks) {
  std::vector<Range> plan;
  size_t asked = 0;
  size_t bytes_ahead = 0;
  for (const Chunk& chunk : chunks) {
    const size_t first = asked;
    while (asked < chunks.size() && bytes_ahead < bytes_of(chunk) + kReadAheadBytes)
      bytes_ahead += bytes_of(chunks[asked++]);
    bytes_ahead -= bytes_of(chunk);
    plan.push_back({first, asked});
  }
  return plan;
}

void advise(const File& file, const Chunk& chunk, void (File::*advice)(Range) const) {
  for_each_run(*chunk.tensor, chunk.source_rows, chunk.rows, [&](Range bytes) { (file.*advice)(bytes); });
}

}  // namespace

std::vector<float> read_as_floats(const File& file, const gguf::TensorInfo& tensor, const RowMap& source_rows,
                                  Range rows) {
  std::vector<std::byte> stored;
  read_rows(file, tensor, source_rows, rows, stored);
  const size_t depth = tensor.shape.depth();
  std::vector<float> values(rows.size() * depth);
  for (size_t row = 0; row < rows.size(); ++row)
    format_of(tensor).decode_row(&stored[row * tensor.row_bytes()], {&values[row * depth], depth});
  return values;
}

void pack_floats(std::span<const float> values, size_t depth, std::byte* panels) {
  const size_t rows = values.size() / depth;
  for (size_t row = 0; row < rows; row += kPanelRows, panels += kernels::kF32Format.panel_bytes(depth)) {
    kernels::kF32Format.pack_panel(
        {reinterpret_cast<const std::byte*>(&values[row * depth]), std::min(kPanelRows, rows - row), depth},
        panels);
  }
}

void read_chunks(const gguf::ModelFile& file, std::vector<Chunk> chunks, node::ThreadPool& pool,
                 bool keep_file_cached) {
  uint64_t total_bytes = 0;
  for (const Chunk& chunk : chunks) total_bytes += bytes_of(chunk);
  std::ranges::sort(chunks, {}, [](const Chunk& chunk) {
    return std::tuple(chunk.tensor->shard, chunk.tensor->offset, chunk.source_rows(chunk.rows.begin));
  });
  const std::vector<Range> read_ahead = plan_read_ahead(chunks);

  std::vector<Buffers> buffers(pool.size());
  Progress progress("loading the coordinator's weights", total_bytes);
  run_reads(pool, chunks.size(), progress, [&](size_t index, size_t thread) {
    for (const Chunk& later : std::span(chunks).subspan(read_ahead[index].begin, read_ahead[index].size()))
      file.read_shard(later.tensor->shard,
                      [&](const File& shard) { advise(shard, later, &File::will_read); });
    const Chunk& chunk = chunks[index];
    file.read_shard(chunk.tensor->shard, [&](const File& shard) {
      shard.expect_no_order();
      read_chunk(chunk, shard, buffers[thread], pool.pulse());
      if (!keep_file_cached) advise(shard, chunk, &File::will_not_read);
    });
    return bytes_of(chunk);
  });
}

}  // namespace numoe::engine
