#pragma once

#include <span>
#include <string>

#include "engine/model/gpu_needs.h"
#include "engine/planning/planner.h"

namespace numoe::tools {

/// The plan of a model for one machine.
struct PlanReport {
  std::string model;
  const gguf::ModelFile& file;
  engine::Hardware hardware;
  bool is_measured;
  engine::Workload workload;
  std::vector<engine::Proposal> proposals;  ///< The chosen one first.
  engine::GpuNeeds cards = {};
};

/// The answer comes first. Several plans get a line each, and one gets its details.
std::string plans_as_text(std::span<const PlanReport> plans);
/// An object, or an array of several.
std::string plans_as_json(std::span<const PlanReport> plans);

}  // namespace numoe::tools
