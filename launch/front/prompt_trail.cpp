#include "launch/front/prompt_trail.h"

#include <algorithm>

#include "base/units.h"

namespace numoe::launch {
namespace {

constexpr size_t kMostSketchBytes = 256 * kKiB;
/// A child's usual slots, and the conversations that it sets aside.
constexpr size_t kMostSketches = 4 + 32;

/// Clients move their marks for caching, and spell one message now as a string and now as a list of parts.
void append_texts(const coordinator::Json& value, std::string& sketch) {
  if (sketch.size() >= kMostSketchBytes) return;
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    // The child drops it too, since it changes with every request.
    if (!text.starts_with("x-anthropic-billing-header"))
      sketch.append(text, 0, kMostSketchBytes - sketch.size());
  } else if (value.is_number()) {
    sketch += value.dump() + ',';
  } else if (value.is_structured()) {
    for (const auto& [key, inner] : value.items()) {
      if (key != "type" && key != "cache_control") append_texts(inner, sketch);
    }
  }
}

}  // namespace

std::string sketch_prompt(const coordinator::Json& body, coordinator::Owner owner) {
  std::string sketch;
  for (const char* key : {"tools", "system", "instructions", "messages", "input", "prompt"})
    append_texts(coordinator::member(body, key), sketch);
  // Keys share no prompts.
  return sketch.empty() ? "" : std::to_string(static_cast<uint64_t>(owner)) + ' ' + sketch;
}

PromptTrail::Match PromptTrail::match(const std::string& sketch) const {
  Match best;
  for (const std::string& other : sketches_) {
    const auto common = static_cast<size_t>(std::ranges::mismatch(other, sketch).in1 - other.begin());
    best.common = std::max(best.common, common);
    if (common == other.size()) best.continued = std::max(best.continued, common);
  }
  return best;
}

void PromptTrail::add(std::string sketch) {
  if (sketch.empty()) return;
  std::erase_if(sketches_, [&](const std::string& other) { return sketch.starts_with(other); });
  sketches_.push_front(std::move(sketch));
  if (sketches_.size() > kMostSketches) sketches_.pop_back();
}

}  // namespace numoe::launch
