#pragma once

#include "comm/group.h"
#include "engine/batch.h"
#include "engine/compute/products.h"

namespace numoe::engine {

/// What the blocks of a model work with during one forward pass.
struct Pass {
  const Batch& batch;
  const kernels::KernelSet& kernels;
  node::ThreadPool& pool;
  Products& products;
  comm::Group& group;
  bool is_lead;  ///< See Plan.

  void exchange(std::initializer_list<comm::Transfer> transfers) const { group.exchange(transfers, pool); }

  void multiply(std::initializer_list<Product> job) const {
    for (const Product& product : job) products.add(product);
    products.run();
  }
};

}  // namespace numoe::engine
