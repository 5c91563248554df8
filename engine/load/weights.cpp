#include "engine/load/weights.h"

#include <algorithm>

namespace numoe::engine {

Weights Weights::layer(size_t index) const {
  Weights weights = *this;
  weights.prefix_ = "blk." + std::to_string(index) + ".";
  weights.layer_ = index;
  return weights;
}

Weights Weights::placed(Plan plan) const {
  Weights weights = *this;
  weights.plan_ = std::move(plan);
  return weights;
}

Weights Weights::at_experts() const {
  const auto& cards = load_.gpu().card_of_experts();
  const auto found = cards.find(static_cast<uint32_t>(layer_));
  return found != cards.end() ? placed(plan_.on(backend::device_of_card(found->second))) : on_host();
}

size_t Weights::cached_experts() const {
  const auto& counts = load_.gpu().cached_experts();
  const auto found = counts.find(static_cast<uint32_t>(layer_));
  return found != counts.end() ? found->second : 0;
}

std::vector<float> Weights::values(const std::string& name, const gguf::Shape& shape,
                                   const char* ending) const {
  const auto squeezed = [](gguf::Shape own) {
    std::fill(std::remove(own.extents.begin(), own.extents.end(), 1U), own.extents.end(), 1U);
    return own;
  };
  const gguf::Shape stored = loader_.find(prefix_ + name + ending).shape;
  return loader_.read_values(
      loader_.claim(prefix_ + name + ending, squeezed(stored) == squeezed(shape) ? stored : shape));
}

std::span<const uint32_t> Weights::indices(const std::string& name, const gguf::Shape& shape,
                                           size_t limit) const {
  const std::vector<uint32_t> stored = loader_.read_indices(prefix_ + name + kUsualEnding, shape, limit);
  return on_host().keep_any(std::span(stored));
}

std::span<const float> Weights::optional_vector(const std::string& name, size_t size,
                                                const char* ending) const {
  return loader_.has(prefix_ + name + ending) ? vector(name, size, ending) : std::span<const float>();
}

std::vector<float> Weights::scales(const MatrixSource& source, size_t count) const {
  const std::string& name = source.name;
  const std::string full_name = prefix_ + name + ".scale";
  if (!loader_.has(full_name) || !source.may_have_scale) return std::vector<float>(count, 1);
  if (loader_.find(full_name).shape == gguf::Shape{1})
    return std::vector<float>(count, values(name, 1, ".scale")[0]);
  return values(name, count, ".scale");
}

Matrix Weights::matrix(const MatrixSource& source, const Shares& rows) const {
  const gguf::Shape stacked{source.depth, source.tensor_rows / source.slices, source.slices};
  const gguf::TensorInfo& tensor =
      loader_.claim(prefix_ + source.name + kUsualEnding,
                    shape(source.name) == stacked ? stacked : gguf::Shape{source.depth, source.tensor_rows});
  Matrix result = loader_.reserve_matrix(in_place_of(memory_.weights), tensor, source.rows, own(rows));
  loader_.note({source.name, result.rows});
  result.scale = scales(source, 1)[0];
  if (has(source.name, ".bias"))
    add_bias(result, values(source.name, source.tensor_rows, ".bias"), source.rows);
  return result;
}

void Weights::add_bias(Matrix& matrix, std::span<const float> biases, const RowMap& rows) const {
  if (biases.empty()) return;
  std::vector<float> own;
  for (size_t row = matrix.rows.begin; row < matrix.rows.end; ++row) own.push_back(biases[rows(row)]);
  matrix.bias = keep(own);
}

std::vector<Matrix> Weights::pieces(const std::string& name, size_t depth, size_t rows, size_t piece) const {
  const gguf::TensorInfo& tensor = loader_.claim(prefix_ + name + kUsualEnding, {depth, rows});
  const Range own_rows = own(plan_.whole_on_leads(rows));
  const std::vector<float> stored =
      loader_.reads() && !own_rows.empty() ? loader_.read_values(tensor) : std::vector<float>();
  std::vector<Matrix> matrices;
  for (size_t first = 0; first < depth; first += piece) {
    Matrix& matrix = matrices.emplace_back(
        Matrix{&kernels::kF32Format, nullptr, std::min(piece, depth - first), own_rows, {}});
    std::byte* panels = in_place_of(memory_.vectors).allocate<std::byte>(matrix.bytes()).data();
    matrix.panels = panels;
    if (stored.empty()) continue;
    std::vector<float> values;
    for (size_t at = first; at < stored.size(); at += depth)
      values.insert(values.end(), &stored[at], &stored[at] + matrix.depth);
    std::vector<std::byte> packed(matrix.bytes());
    pack_floats(values, matrix.depth, packed.data());
    in_place_of(memory_.vectors).copy({panels, packed.data(), packed.size()});
  }
  return matrices;
}

std::vector<float> Weights::stacked_biases(const MatrixSource& source, size_t count) const {
  return has(source.name, ".bias") ? values(source.name, {source.tensor_rows, count}, ".bias")
                                   : std::vector<float>();
}

std::vector<Matrix> Weights::outlines(const MatrixSource& source, size_t count, size_t rows) const {
  const std::vector<float> biases = rank_ == 0 ? stacked_biases(source, count) : std::vector<float>();
  const std::vector<float> factors = scales(source, count);
  std::vector<Matrix> matrices;
  for (size_t index = 0; index < count; ++index) {
    matrices.push_back({format(source.name), nullptr, source.depth, {0, rows}, {}, factors[index]});
    add_bias(matrices.back(), biases,
             [&](size_t row) { return index * source.tensor_rows + source.rows(row); });
  }
  return matrices;
}

std::vector<Matrix> Weights::stack(const MatrixSource& source, size_t count, const Shares& matrices,
                                   const Shares& rows) const {
  const std::vector<float> biases = stacked_biases(source, count);
  return reserve_stack(source, count, own(matrices), [&](const gguf::TensorInfo& tensor, const RowMap& map) {
    Matrix matrix = loader_.reserve_matrix(in_place_of(memory_.weights), tensor, map, own(rows));
    add_bias(matrix, biases, map);
    return matrix;
  });
}

std::vector<Matrix> Weights::transposed_stack(const MatrixSource& source, size_t count,
                                              const Shares& matrices, size_t columns) const {
  return reserve_stack(source, count, own(matrices), [&](const gguf::TensorInfo& tensor, const RowMap& map) {
    return loader_.reserve_transpose(in_place_of(memory_.weights), tensor, map, columns);
  });
}

std::vector<Matrix> Weights::reserve_stack(const MatrixSource& source, size_t count, Range matrices,
                                           Reserve reserve) const {
  // Some converters store a stack as one tall matrix.
  const bool is_flat = shape(source.name) == gguf::Shape{source.depth, source.tensor_rows * count};
  const gguf::TensorInfo& tensor =
      loader_.claim(prefix_ + source.name + kUsualEnding,
                    is_flat ? shape(source.name) : gguf::Shape{source.depth, source.tensor_rows, count});
  const std::vector<float> factors = scales(source, count);
  std::vector<Matrix> stack;
  for (size_t index = matrices.begin; index < matrices.end; ++index) {
    const size_t first = index * source.tensor_rows;
    stack.push_back(reserve(tensor, [first, rows = source.rows](size_t row) { return first + rows(row); }));
    stack.back().scale = factors[index];
  }
  if (!stack.empty()) loader_.note({source.name, stack[0].rows, stack.size()});
  return stack;
}

}  // namespace numoe::engine
