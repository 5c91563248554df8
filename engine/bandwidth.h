#pragma once

#include "kernels/kernel_set.h"
#include "node/arena.h"
#include "node/thread_pool.h"

namespace numoe::engine {

/// The bytes a second at which the threads read the memory, with the best of several numbers of streams.
double measure_read_bandwidth(const node::Arena& memory, const kernels::KernelSet& kernels,
                              node::ThreadPool& pool);

}  // namespace numoe::engine
