#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/model_options.h"
#include "engine/model/gpu_needs.h"

namespace numoe::coordinator {

inline bool is_routed_expert(const std::string& tensor) { return tensor.find("_exps.") != std::string::npos; }

/// Where -ot, --cpu-moe and --n-cpu-moe put each layer's routed experts, in that order of precedence.
class ExpertPlaces {
 public:
  struct Wish {
    TensorPlace device;
    std::optional<uint32_t> card = {};  ///< Its number. Without one, a GPU is the layer's own.
  };

  /// Throws an Error for a pattern that is not valid. The options must outlive it.
  ExpertPlaces(const engine::ModelFiles& files, const control::Load& load, const GpuOptions& options);

  [[nodiscard]] Wish of_layer(size_t layer) const;
  /// Warns of what -ot asks for in vain, once the layers have their cards.
  void warn_of_unmet(const control::Load& load, const engine::GpuNeeds& needs) const;

 private:
  const GpuOptions& options_;
  std::map<std::string, const TensorOverride*> by_tensor_;
  std::map<size_t, Wish> by_layer_;
};

}  // namespace numoe::coordinator
