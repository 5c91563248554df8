#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace numoe::gguf {

/// Writers disagree on the width of a key's number, so all integers and booleans are read as int64_t.
using Value = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                           std::vector<std::string>>;

/// A file's keys and values. A value of the wrong kind, or a missing one that is required, throws an Error.
class Metadata {
 public:
  explicit Metadata(std::string file_name) : file_name_(std::move(file_name)) {}

  /// False if the key is already there.
  bool insert(const std::string& key, Value value) { return values_.emplace(key, std::move(value)).second; }
  void assign(const std::string& key, Value value) { values_.insert_or_assign(key, std::move(value)); }

  [[nodiscard]] bool has(const std::string& key) const { return values_.contains(key); }
  template <typename Kind>
  [[nodiscard]] bool has(const std::string& key) const {
    return has(key) && std::holds_alternative<Kind>(values_.at(key));
  }

  /// Null if the key is absent.
  template <typename Kind>
  [[nodiscard]] const Kind* find(const std::string& key) const {
    const auto entry = values_.find(key);
    if (entry == values_.end()) return nullptr;
    if (const auto* value = std::get_if<Kind>(&entry->second)) return value;
    reject_kind(key, entry->second, Kind{});
  }

  template <typename Kind>
  [[nodiscard]] const Kind& get(const std::string& key) const {
    if (const auto* value = find<Kind>(key)) return *value;
    reject(key, "is missing");
  }

  template <typename Kind>
  [[nodiscard]] Kind get_or(const std::string& key, const Kind& fallback) const {
    const auto* value = find<Kind>(key);
    return value != nullptr ? *value : fallback;
  }

  [[nodiscard]] bool flag(const std::string& key, bool fallback) const {
    return get_or<int64_t>(key, fallback ? 1 : 0) != 0;
  }

  /// Throws "'FILE': key 'KEY' PROBLEM", with the cure.
  [[noreturn]] void reject(const std::string& key, const std::string& problem) const;
  /// The same for a sound file whose key asks for a feature that numoe lacks.
  [[noreturn]] void refuse_variant(const std::string& key, const std::string& feature) const;

 private:
  [[noreturn]] void reject_kind(const std::string& key, const Value& found, const Value& expected) const;

  std::string file_name_;
  std::map<std::string, Value> values_;
};

}  // namespace numoe::gguf
