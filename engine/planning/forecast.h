#pragma once

#include <vector>

#include "engine/load/weight_loader.h"
#include "engine/model/model_files.h"
#include "engine/planning/hardware.h"

namespace numoe::engine {

/// A prompt and its answer, after `depth` earlier tokens.
struct Workload {
  size_t prompt_tokens = 512;
  size_t answer_tokens = 128;
  size_t depth = 0;
};

struct RankForecast {
  uint64_t weight_bytes;
  uint64_t cache_bytes;  ///< When the context is full.
  uint64_t scratch_bytes;
  Range layers;
  std::vector<WeightLoader::Holding> holdings;
  double bytes_per_token = 0;  ///< Read from memory in decode.

  [[nodiscard]] uint64_t bytes() const { return weight_bytes + cache_bytes + scratch_bytes; }
};

struct StepForecast {
  double seconds = 0;
  double exchange_seconds = 0;
  double seconds_short_of_tasks = 0;  ///< See Schedule.
  double busiest_host_seconds = 0;
  size_t exchanges = 0;
  size_t exchanges_between_hosts = 0;
  size_t tokens = 1;
  // By rank.
  std::vector<size_t> barriers;
  std::vector<size_t> bytes_received;
  std::vector<size_t> stream_bytes;  ///< The largest share in each exchange.
};

struct Forecast {
  std::vector<RankForecast> ranks;
  StepForecast decode;
  StepForecast prefill;  ///< One of the prompt's steps.
  double prompt_seconds = 0;

  [[nodiscard]] double seconds_for(const Workload& workload) const {
    return prompt_seconds + decode.seconds * static_cast<double>(workload.answer_tokens);
  }
};

/// The cost model: what a load would take of memory and time. It reads only the file's header. A workload
/// that the context cannot hold is cut short.
Forecast forecast(const ModelFiles& files, const control::Load& load, const Hardware& hardware,
                  const Workload& workload);

}  // namespace numoe::engine
