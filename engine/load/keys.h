#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gguf/metadata.h"

namespace numoe::engine {

/// A model's hyper-parameters: the keys that start with the name of its architecture.
class Keys {
 public:
  explicit Keys(const gguf::Metadata& metadata)
      : metadata_(metadata), architecture_(metadata.get<std::string>("general.architecture")) {}

  [[nodiscard]] const std::string& architecture() const { return architecture_; }

  /// A number may be a list with a value for each layer. Keys for no layer in particular accept a list of
  /// equals.
  [[nodiscard]] Keys layer(size_t index) const {
    Keys keys = *this;
    keys.layer_ = index;
    return keys;
  }

  [[nodiscard]] bool has(const std::string& key) const { return metadata_.has(full(key)); }
  /// At least 1. Without a fallback, the key is required.
  [[nodiscard]] size_t size(const std::string& key, std::optional<size_t> fallback = {}) const;
  /// The same for a required key with a limit.
  [[nodiscard]] size_t size_up_to(const std::string& key, size_t most) const;
  /// At least 0. With std::nullopt for a fallback, the key is required.
  [[nodiscard]] size_t count(const std::string& key, std::optional<size_t> fallback = 0) const;
  /// A required list of numbers from 0 to `most`.
  [[nodiscard]] const std::vector<int64_t>& counts(const std::string& key, int64_t most = INT64_MAX) const;
  /// Any finite number. Without a fallback, the key is required.
  [[nodiscard]] float number(const std::string& key, std::optional<float> fallback = {}) const;
  /// Positive and finite. A stored 0 stands for the fallback; without one, the key is required.
  [[nodiscard]] float factor(const std::string& key, std::optional<float> fallback = {}) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const {
    return metadata_.flag(full(key), fallback);
  }
  /// The key is required, and must be a list.
  [[nodiscard]] bool flag_of_layer(const std::string& key) const;
  [[nodiscard]] std::string text(const std::string& key, const std::string& fallback) const {
    return metadata_.get_or(full(key), fallback);
  }

  /// For a key that, unless it is absent or 0, marks a variant with a `feature` that we lack.
  void refuse_variant(const std::string& key, const std::string& feature) const;
  [[noreturn]] void reject(const std::string& key, const std::string& problem) const {
    metadata_.reject(full(key), problem);
  }

 private:
  [[nodiscard]] std::string full(const std::string& key) const { return architecture_ + "." + key; }
  template <typename Number>
  [[nodiscard]] Number of_layer(const std::string& key) const;
  [[nodiscard]] size_t at_least(int64_t least, const std::string& key, std::optional<size_t> fallback) const;

  const gguf::Metadata& metadata_;
  std::string architecture_;
  std::optional<size_t> layer_;
};

}  // namespace numoe::engine
