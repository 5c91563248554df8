#pragma once

#include "launch/options/kinds.h"
#include "launch/options/options.h"

namespace numoe::launch {

/// All but those of the GPU.
void add_engine(CLI::App& app, EngineOptions& engine);
void add_gpu(CLI::App& app, GpuOptions& gpu);

}  // namespace numoe::launch
