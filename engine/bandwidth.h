#pragma once

#include "kernels/kernel_set.h"
#include "node/arena.h"
#include "node/thread_pool.h"

namespace numoe::engine {

/// The bytes a second at which the threads read the memory, each as `streams` side by side.
double measure_read_bandwidth(const node::Arena& memory, const kernels::KernelSet& kernels,
                              node::ThreadPool& pool, size_t streams);

}  // namespace numoe::engine
