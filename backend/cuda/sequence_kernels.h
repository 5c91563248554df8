#pragma once

// Starts the operations in which a token also reads earlier ones of its sequence.

#include "backend/cuda/places.h"
#include "backend/cuda/runtime.h"
#include "backend/stream_operations.h"

namespace numoe::backend::cuda {

struct StepContext {
  const Queue& queue;
  const Batch& batch;
  StepTables tables;
};

/// `work` holds partial results, for as many tokens at a time as it has room for.
void launch_attention(const StepContext& step, const Attention& attention, std::span<std::byte> work);
void launch_delta_rule(const StepContext& step, const DeltaRule& rule);
void launch_index_scores(const StepContext& step, const IndexScores& index);
void launch_top_k(const StepContext& step, const IndexScores& index, size_t top_k, uint32_t* chosen);
void launch_pooling(const StepContext& step, const Pooling& pooling);
void launch_convolution(const StepContext& step, const Convolution& convolution);

}  // namespace numoe::backend::cuda
