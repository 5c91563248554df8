#include "gguf/writer.h"

#include "base/pending_file.h"
#include "base/progress.h"
#include "base/range.h"

namespace numoe::gguf {
namespace {

constexpr uint32_t kVersion = 3;
constexpr uint64_t kWriteBytes = 4 * kMiB;

template <typename Number>
void append(std::string& out, Number value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void append_string(std::string& out, const std::string& text) {
  append<uint64_t>(out, text.size());
  out += text;
}

}  // namespace

void Writer::start_entry(const std::string& key, ValueType type) {
  ++entry_count_;
  append_string(entries_, key);
  append(entries_, type);
}

void Writer::add_count(const std::string& key, uint64_t value) {
  start_entry(key, ValueType::kU32);
  append(entries_, static_cast<uint32_t>(value));
}

void Writer::add_float(const std::string& key, double value) {
  start_entry(key, ValueType::kF32);
  append(entries_, static_cast<float>(value));
}

void Writer::add_flag(const std::string& key, bool value) {
  start_entry(key, ValueType::kBool);
  append(entries_, value);
}

void Writer::add_string(const std::string& key, const std::string& value) {
  start_entry(key, ValueType::kString);
  append_string(entries_, value);
}

void Writer::add_strings(const std::string& key, const std::vector<std::string>& values) {
  start_entry(key, ValueType::kArray);
  append(entries_, ValueType::kString);
  append<uint64_t>(entries_, values.size());
  for (const std::string& value : values) append_string(entries_, value);
}

template <typename Number>
void Writer::add_numbers(const std::string& key, ValueType type, const std::vector<Number>& values) {
  start_entry(key, ValueType::kArray);
  append(entries_, type);
  append<uint64_t>(entries_, values.size());
  for (const Number value : values) append(entries_, value);
}

void Writer::add_integers(const std::string& key, const std::vector<int32_t>& values) {
  add_numbers(key, ValueType::kI32, values);
}

void Writer::add_wide_counts(const std::string& key, const std::vector<uint64_t>& values) {
  add_numbers(key, ValueType::kU64, values);
}

void Writer::add_floats(const std::string& key, const std::vector<float>& values) {
  add_numbers(key, ValueType::kF32, values);
}

void Writer::add_flags(const std::string& key, const std::vector<bool>& values) {
  add_numbers(key, ValueType::kBool, values);
}

void Writer::add_tensor(const std::string& name, Shape shape, const TensorType& type, RowSource rows) {
  tensors_.push_back({{name, shape, &type, data_bytes_}, std::move(rows)});
  data_bytes_ += round_up(tensors_.back().info.bytes(), kDefaultAlignment);
}

uint64_t Writer::parameters() const {
  uint64_t count = 0;
  for (const Tensor& tensor : tensors_) count += tensor.info.shape.depth() * tensor.info.shape.all_rows();
  return count;
}

std::string Writer::header() const {
  std::string out(kMagic);
  append(out, kVersion);
  append<uint64_t>(out, tensors_.size());
  append(out, entry_count_);
  out += entries_;
  for (const auto& [info, rows] : tensors_) {
    append_string(out, info.name);
    append(out, static_cast<uint32_t>(info.shape.dimensions()));
    for (size_t i = 0; i < info.shape.dimensions(); ++i) append(out, info.shape.extents[i]);
    append(out, info.type->id);
    append(out, info.offset);
  }
  out.resize(round_up(out.size(), kDefaultAlignment));
  return out;
}

void Writer::write_hollow(const std::filesystem::path& path) const {
  const std::string start = header();
  File(path, File::Mode::kOverwrite).write(std::as_bytes(std::span(start)));
  std::filesystem::resize_file(path, start.size() + data_bytes_);
}

void Writer::write(const std::filesystem::path& path) const {
  const std::string start = header();
  PendingFile file(path, start.size() + data_bytes_);
  file.write(std::as_bytes(std::span(start)));

  Progress progress("writing " + path.filename().string(), data_bytes_);
  std::vector<std::byte> buffer;
  const auto flush = [&] {
    file.write(buffer);
    progress.advance(buffer.size());
    buffer.clear();
  };
  for (const auto& [info, rows] : tensors_) {
    for (uint64_t row = 0; row < info.shape.all_rows(); ++row) {
      buffer.resize(buffer.size() + info.row_bytes());
      rows(row, std::span(buffer).last(info.row_bytes()));
      if (buffer.size() >= kWriteBytes) flush();
    }
    buffer.resize(buffer.size() + round_up(info.bytes(), kDefaultAlignment) - info.bytes());
  }
  flush();
  file.commit();
}

}  // namespace numoe::gguf
