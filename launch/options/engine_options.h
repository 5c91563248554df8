#pragma once

#include "launch/options/kinds.h"
#include "launch/options/options.h"

namespace numoe::launch {

inline constexpr double kMostThreads = 4096;
inline constexpr double kMostStepTokens = 65536;
inline constexpr const char* kThreadsHelp =
    "Threads on each host, over all its ranks; 0 is one for each core";
inline constexpr const char* kStepHelp =
    "(-ub) The most tokens in one pass; by default 512, or 2048 with a GPU";

void add_model(CLI::App& app, ModelChoice& model);
void add_threads_and_steps(CLI::App& app, uint32_t& threads, uint32_t& step_tokens);
/// All but those of the GPU. With a `sweep`, placements and links take lists.
void add_engine(CLI::App& app, EngineOptions& engine, BenchOptions* sweep = nullptr);
void add_observing(CLI::App& app, std::string& trace_file, std::string& report_file);
void add_gpu(CLI::App& app, GpuOptions& gpu);

}  // namespace numoe::launch
