#pragma once

#include <vector>

#include "gpu/cuda/product_job.h"

namespace numoe::gpu {

/// Packs the products of a job into as few launches as their types allow.
class ProductLauncher {
 public:
  /// `work` must hold the rounded form of any one input.
  ProductLauncher(const Queue& queue, std::span<std::byte> work);

  void add(const Product& product) { products_.push_back(product); }
  /// Launches what was added, and forgets it.
  void launch_all();

 private:
  void start_job(const Product& product);
  void add_vectors(const Product& product);
  void add_tiles(const Product& product);
  ProductJob::Item& add_item(const Product& product);
  void launch_job();

  const Queue& queue_;
  std::span<Group> work_;
  std::vector<Layout> layouts_;  ///< By WeightFormat::index.
  std::vector<Product> products_;
  ProductJob job_{};
  const kernels::WeightFormat* format_ = nullptr;
  bool as_vectors_ = false;
  size_t rounded_groups_ = 0;
};

}  // namespace numoe::gpu
