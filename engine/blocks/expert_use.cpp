#include "engine/blocks/expert_use.h"

namespace numoe::engine {

void ExpertUse::count(const Routes& routes) {
  choices_.resize(std::max(choices_.size(), routes.layer + 1));
  std::vector<uint64_t>& counts = choices_[routes.layer];
  counts.resize(routes.experts);
  for (const backend::ExpertChoice& choice : routes.choices) ++counts[choice.expert % routes.experts];
}

void ExpertUse::end_step() {
  for (const Routes& routes : unwritten_) count(routes);
  unwritten_.clear();
}

google::protobuf::RepeatedPtrField<control::LayerUse> ExpertUse::since(const ExpertUse& earlier) const {
  google::protobuf::RepeatedPtrField<control::LayerUse> layers;
  for (size_t layer = 0; layer < choices_.size(); ++layer) {
    const bool had_any = layer < earlier.choices_.size() && !earlier.choices_[layer].empty();
    control::LayerUse& use = *layers.Add();
    for (size_t expert = 0; expert < choices_[layer].size(); ++expert)
      use.add_choices(choices_[layer][expert] - (had_any ? earlier.choices_[layer][expert] : 0));
  }
  return layers;
}

}  // namespace numoe::engine
