#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gguf/format.h"

namespace numoe::gguf {

/// Collects keys and tensors, then writes a GGUF file with only a few rows in memory at a time.
class Writer {
 public:
  /// Fills in one row, as the file stores it. Rows are asked for in order.
  using RowSource = std::function<void(uint64_t row, std::span<std::byte> stored)>;

  void add_count(const std::string& key, uint64_t value);
  void add_float(const std::string& key, double value);
  void add_flag(const std::string& key, bool value);
  void add_string(const std::string& key, const std::string& value);
  void add_strings(const std::string& key, const std::vector<std::string>& values);
  void add_integers(const std::string& key, const std::vector<int32_t>& values);
  void add_wide_counts(const std::string& key, const std::vector<uint64_t>& values);
  void add_floats(const std::string& key, const std::vector<float>& values);
  void add_flags(const std::string& key, const std::vector<bool>& values);
  void add_tensor(const std::string& name, Shape shape, const TensorType& type, RowSource rows);

  [[nodiscard]] size_t tensor_count() const { return tensors_.size(); }
  /// The number of values in all tensors.
  [[nodiscard]] uint64_t parameters() const;
  [[nodiscard]] uint64_t file_bytes() const { return header().size() + data_bytes_; }

  /// The file appears only once it is whole.
  void write(const std::filesystem::path& path) const;
  /// Leaves a hole for the tensors' data.
  void write_hollow(const std::filesystem::path& path) const;

 private:
  struct Tensor {
    TensorInfo info;
    RowSource rows;
  };

  void start_entry(const std::string& key, ValueType type);
  template <typename Number>
  void add_numbers(const std::string& key, ValueType type, const std::vector<Number>& values);
  [[nodiscard]] std::string header() const;

  uint64_t entry_count_ = 0;
  std::string entries_;
  std::vector<Tensor> tensors_;
  uint64_t data_bytes_ = 0;
};

}  // namespace numoe::gguf
