#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace numoe::node {

/// What the kernel lets this process use.
class Limits {
 public:
  /// `root` holds proc and sys.
  explicit Limits(std::filesystem::path root = "/") : root_(std::move(root)) {}

  /// How many CPUs the control groups let it keep busy (at least 1), or SIZE_MAX without a limit.
  [[nodiscard]] size_t cpu_quota() const;

  // In bytes. What the kernel can reclaim counts as free.
  [[nodiscard]] uint64_t free_memory() const;
  [[nodiscard]] std::optional<uint64_t> free_memory_of_node(unsigned node) const;

 private:
  [[nodiscard]] uint64_t tightest(uint64_t (*limit_of_group)(const std::filesystem::path&)) const;

  std::filesystem::path root_;
};

/// The sum of the numbers that follow these labels in a file such as /proc/meminfo. Empty if none is there.
std::optional<uint64_t> sum_of_fields(const std::filesystem::path& path,
                                      std::initializer_list<std::string_view> labels);

}  // namespace numoe::node
