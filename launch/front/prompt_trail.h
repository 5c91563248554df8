#pragma once

#include <deque>
#include <string>

#include "coordinator/ids.h"
#include "coordinator/json.h"

namespace numoe::launch {

/// The texts of a request that make its prompt, end to end, so that a conversation's next turn begins with
/// it.
std::string sketch_prompt(const coordinator::Json& body, coordinator::Owner owner);

/// The sketches of a replica's latest conversations, which its prompt cache probably holds.
class PromptTrail {
 public:
  struct Match {
    size_t continued = 0;  ///< The longest of them that is wholly a prefix.
    size_t common = 0;     ///< The longest prefix in common with any.
  };

  [[nodiscard]] Match match(const std::string& sketch) const;
  void add(std::string sketch);

 private:
  std::deque<std::string> sketches_;  ///< The latest first.
};

}  // namespace numoe::launch
