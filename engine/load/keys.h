#pragma once

#include <optional>
#include <string>

#include "engine/gguf/metadata.h"

namespace numoe::engine {

/// A model's hyper-parameters: the keys that start with the name of its architecture.
class Keys {
 public:
  explicit Keys(const gguf::Metadata& metadata)
      : metadata_(metadata), architecture_(metadata.get<std::string>("general.architecture")) {}

  [[nodiscard]] const std::string& architecture() const { return architecture_; }

  /// At least 1. Without a fallback, the key is required.
  [[nodiscard]] size_t size(const std::string& key, std::optional<size_t> fallback = {}) const;
  /// 0 if absent.
  [[nodiscard]] size_t count(const std::string& key) const;
  /// Positive and finite. A stored 0 stands for the fallback; without one, the key is required.
  [[nodiscard]] float factor(const std::string& key, std::optional<float> fallback = {}) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const {
    return metadata_.flag(full(key), fallback);
  }
  [[nodiscard]] std::string text(const std::string& key, const std::string& fallback) const {
    return metadata_.get_or(full(key), fallback);
  }

  [[noreturn]] void reject(const std::string& key, const std::string& problem) const {
    metadata_.reject(full(key), problem);
  }

 private:
  [[nodiscard]] std::string full(const std::string& key) const { return architecture_ + "." + key; }
  [[nodiscard]] size_t within_limits(const std::string& key, int64_t value, int64_t least) const;

  const gguf::Metadata& metadata_;
  std::string architecture_;
};

}  // namespace numoe::engine
