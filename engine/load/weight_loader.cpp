#include "engine/load/weight_loader.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/units.h"

namespace numoe::engine {
namespace {

using kernels::kPanelRows;

/// Large enough for a disk, and for threads seldom to fault in the same huge page.
constexpr size_t kChunkBytes = 4 * kMiB;

std::string describe(const gguf::Shape& shape) {
  return fmt::format("[{}]", fmt::join(std::span(shape.extents).first(shape.dimensions()), ", "));
}

/// Whether a tensor that some converters add is no part of any model's forward pass.
bool is_harmless_tensor(std::string_view name) {
  constexpr auto kEndings = std::to_array<std::string_view>({
      // How a checkpoint rounded its activations, or its attention and cache to 8-bit floats.
      ".input_scale",
      ".q_scale",
      ".k_scale",
      ".v_scale",
      ".kv_scale",
      ".prob_scale",
      // RoPE's frequencies, which follow from the keys.
      ".attn_rot_embd",
      ".attn_rot_embd.weight",
  });
  // ik_llama.cpp's coarser copy of the output matrix, for drafts.
  return name.starts_with("output_extra.") ||
         std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

bool has_kernels(const gguf::TensorInfo& tensor) {
  return kernels::find_weight_format(tensor.type->name) != nullptr;
}

/// Names them all, so that the user does not fetch another file only to meet the next.
[[noreturn]] void refuse_types_without_kernels(const gguf::ModelFile& file) {
  std::map<std::string_view, std::string> examples;
  for (const auto& [name, tensor] : file.tensors()) {
    if (!has_kernels(tensor) && !is_harmless_tensor(name) && !name.ends_with("tid2eid.weight")) {
      examples.emplace(tensor.type->name, fmt::format("{} (tensor '{}')", tensor.type->name, name));
    }
  }
  std::vector<std::string_view> refused;
  refused.reserve(examples.size());
  for (const auto& [type, example] : examples) refused.push_back(example);
  throw Error(
      "'{}' has weight types that numoe does not run: {}; use a file of the model in a plain Q or IQ type, "
      "not a trellis, ternary or repacked one",
      file.name(), fmt::join(refused, ", "));
}

}  // namespace

void WeightLoader::note(const Holding& holding) {
  if (!holding.rows.empty() && std::ranges::count(holdings_, holding.kind, &Holding::kind) == 0)
    holdings_.push_back(holding);
}

const gguf::TensorInfo& WeightLoader::find(const std::string& name) const {
  if (!has(name))
    throw Error("'{}' has no tensor '{}'; download or convert the model again", file_.name(), name);
  return file_.tensors().at(name);
}

const gguf::TensorInfo& WeightLoader::claim(const std::string& name, const gguf::Shape& shape) {
  const gguf::TensorInfo& tensor = find(name);
  if (!has_kernels(tensor)) refuse_types_without_kernels(file_);
  claim(tensor, shape);
  return tensor;
}

void WeightLoader::claim(const gguf::TensorInfo& tensor, const gguf::Shape& shape) {
  if (tensor.shape != shape) {
    throw Error(
        "'{}': tensor '{}' has the shape {}, but the model's keys call for {}; download or convert the model "
        "again",
        file_.name(), tensor.name, describe(tensor.shape), describe(shape));
  }
  claimed_.insert(tensor.name);
}

std::vector<uint32_t> WeightLoader::read_indices(const std::string& name, const gguf::Shape& shape,
                                                 size_t limit) {
  const gguf::TensorInfo& tensor = find(name);
  claim(tensor, shape);
  std::vector<uint32_t> indices(shape.all_rows() * shape.depth());
  const bool has_indices = tensor.type->name == "I32";
  if (reads_ && has_indices) {
    file_.read_shard(tensor.shard, [&](const File& shard) {
      shard.read_at(tensor.offset, std::as_writable_bytes(std::span(indices)));
    });
  }
  if (!has_indices || std::ranges::max(indices) >= limit) {
    throw Error("'{}': tensor '{}' must have I32 numbers from 0 to {}; download or convert the model again",
                file_.name(), name, limit - 1);
  }
  return indices;
}

std::vector<float> WeightLoader::read_values(const gguf::TensorInfo& tensor) const {
  if (!reads_) return std::vector<float>(tensor.shape.all_rows() * tensor.shape.depth());
  std::vector<float> values;
  file_.read_shard(tensor.shard, [&](const File& shard) {
    values = read_as_floats(shard, tensor, rows_from(0), {0, tensor.shape.all_rows()});
  });
  return values;
}

Matrix WeightLoader::reserve_matrix(Memory& memory, const gguf::TensorInfo& tensor, const RowMap& source_rows,
                                    Range own_rows) {
  const kernels::WeightFormat& format = format_of(tensor);
  const size_t panel_bytes = format.panel_bytes(tensor.shape.depth());
  const size_t panel_count = ceil_div(own_rows.size(), kPanelRows);
  std::byte* panels = memory.allocate<std::byte>(panel_count * panel_bytes).data();

  const size_t chunk_panels = ceil_div(kChunkBytes, panel_bytes);
  for (size_t panel = 0; reads_ && panel < panel_count; panel += chunk_panels) {
    const Range rows =
        Range{panel, panel + chunk_panels}.scaled(kPanelRows).shifted(own_rows.begin).overlap(own_rows);
    chunks_.push_back({&tensor, source_rows, rows, &memory, panels + panel * panel_bytes});
  }
  return {&format, panels, tensor.shape.depth(), own_rows, {}};
}

Matrix WeightLoader::reserve_transpose(Memory& memory, const gguf::TensorInfo& tensor,
                                       const RowMap& source_rows, size_t columns) {
  const size_t rows = tensor.shape.depth();
  std::byte* panels =
      memory.allocate<std::byte>(ceil_div(rows, kPanelRows) * kernels::kF32Format.panel_bytes(columns))
          .data();
  chunks_.push_back({&tensor, source_rows, {0, columns}, &memory, panels, true});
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
    if (!claimed_.contains(name) && !is_harmless_tensor(name)) {
      throw Error(
          "'{}' is a variant of its family that numoe does not run: it has a tensor '{}'; use another model",
          file_.name(), name);
    }
  }
}

}  // namespace numoe::engine
