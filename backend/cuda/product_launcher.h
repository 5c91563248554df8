#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/product_job.h"

namespace numoe::backend::cuda {

/// Packs the products of a job into as few launches as their types allow.
class ProductLauncher {
 public:
  /// `work` must hold the rounded form of any one input.
  ProductLauncher(const Queue& queue, std::span<std::byte> work);

  void add(const Product& product);
  /// Launches what was added, and clears the list.
  void launch_all();
  /// Its three products, but not their sum.
  void launch(const RoutedFfn& ffn);

 private:
  /// A product with one matrix. A GLU makes two.
  struct Part {
    Matrix weights;
    Rows input;
    Rows output;
    const uint32_t* picks;
    /// If set, it joins the result with what the other part left in the output.
    std::optional<kernels::Glu> gate;
  };

  void upload_codebooks();
  void start_job(const Part& product);
  void add_vectors(const Part& product);
  void add_tiles(const Part& product);
  ProductJob::Item& add_item(const Part& product);
  void launch_chosen(const RoutedFfn& ffn, Matrix Expert::*matrix, Rows input, Rows output);
  void launch_job();

  const Queue& queue_;
  std::span<Group> work_;
  std::vector<Layout> layouts_;  ///< By WeightFormat::index.
  Allocation codebooks_;
  std::vector<Part> products_;
  ProductJob job_{};
  const kernels::WeightFormat* format_ = nullptr;
  bool as_vectors_ = false;
  size_t rounded_groups_ = 0;
};

}  // namespace numoe::backend::cuda
