#pragma once

#include "comm/group.h"
#include "engine/batch.h"
#include "engine/compute/products.h"
#include "gpu/device.h"

namespace numoe::engine {

/// What the blocks of a model work with during one forward pass.
struct Pass {
  const Batch& batch;
  const kernels::KernelSet& kernels;
  node::ThreadPool& pool;
  Products& cpu_products;
  comm::Group& group;
  bool is_lead;                ///< See Plan.
  gpu::Device* gpu = nullptr;  ///< Set on the coordinator, for blocks on its GPU.

  /// With the coordinator as the only lead, working on `device` or else on its CPUs.
  [[nodiscard]] Pass led_by_coordinator(gpu::Device* device) const {
    return {batch, kernels, pool, cpu_products, group, group.rank() == 0, device};
  }

  void exchange(std::initializer_list<comm::Transfer> transfers) const { group.exchange(transfers, pool); }

  void add(const Product& product) const;
  /// Runs these and the products that were added as one job.
  void multiply(std::initializer_list<Product> job = {}) const;

  /// Leaves the work to the GPU if there is one, which may do it later.
  void copy(Rows from, Rows to) const;
};

}  // namespace numoe::engine
