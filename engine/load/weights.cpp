#include "engine/load/weights.h"

namespace numoe::engine {

Weights Weights::layer(size_t index) const {
  Weights weights(site_);
  weights.prefix_ = "blk." + std::to_string(index) + ".";
  return weights;
}

std::span<const float> Weights::vector(const std::string& name, size_t size) const {
  return site_.loader.read_vector(prefix_ + name + ".weight", size);
}

std::span<const float> Weights::optional_vector(const std::string& name, size_t size) const {
  return has(name) ? vector(name, size) : std::span<const float>();
}

std::span<const float> Weights::bias(const std::string& name, size_t size) const {
  const std::string full_name = prefix_ + name + ".bias";
  return site_.loader.has(full_name) ? site_.loader.read_vector(full_name, size) : std::span<const float>();
}

Matrix Weights::matrix(const MatrixSource& source, const Shares& rows) const {
  const gguf::TensorInfo& tensor =
      site_.loader.claim(prefix_ + source.name + ".weight", {source.depth, source.tensor_rows});
  Matrix result = site_.loader.reserve_matrix(tensor, source.first_row, own(rows));
  if (const auto all = bias(source.name, source.tensor_rows); !all.empty())
    result.bias = all.subspan(source.first_row);
  return result;
}

std::vector<Matrix> Weights::experts(const MatrixSource& source, size_t count, const Shares& experts,
                                     const Shares& rows) const {
  const gguf::TensorInfo& tensor =
      site_.loader.claim(prefix_ + source.name + ".weight", {source.depth, source.tensor_rows, count});
  std::vector<Matrix> matrices;
  for (size_t expert = own(experts).begin; expert < own(experts).end; ++expert) {
    matrices.push_back(
        site_.loader.reserve_matrix(tensor, expert * source.tensor_rows + source.first_row, own(rows)));
  }
  return matrices;
}

}  // namespace numoe::engine
