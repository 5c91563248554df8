#pragma once

#include <span>
#include <string>

#include "engine/forecast/planner.h"

namespace numoe::launch {

struct PlanReport {
  std::string model;
  const gguf::ModelFile& file;
  const engine::Hardware& hardware;
  bool is_measured;
  engine::Request request;
  std::span<const engine::Proposal> proposals;  ///< The chosen one first.

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;
};

}  // namespace numoe::launch
