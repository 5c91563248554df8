#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "base/range.h"

namespace numoe {

/// An open file. Every failure throws an Error that names it.
class File {
 public:
  enum class Mode { kRead, kOverwrite, kAppend };

  File(std::filesystem::path path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] uint64_t size() const;

  /// Safe to call from several threads at once.
  void read_at(uint64_t offset, std::span<std::byte> into) const;
  // Advice to the page cache. With `expect_no_order`, it reads nothing ahead but what `will_read` names.
  void expect_no_order() const;
  void will_read(Range bytes) const;
  void will_not_read(Range bytes) const;
  /// Works on pipes too. Refuses a longer file.
  [[nodiscard]] std::string read_to_end(size_t most_bytes);
  void write(std::span<const std::byte> bytes);
  void clear();
  void flush_to_disk();
  /// Takes an advisory lock that lasts until the file is closed. False if another process has it.
  [[nodiscard]] bool try_lock() const;

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  int descriptor_;
};

/// A file that takes its name only once it is whole, so that a failure leaves what was there before.
class PendingFile {
 public:
  /// Refuses at once if the disk has no room for `size` bytes.
  PendingFile(std::filesystem::path path, uint64_t size);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void write(std::span<const std::byte> bytes) { draft_.write(bytes); }
  void commit();

 private:
  std::filesystem::path path_;
  File draft_;
  bool committed_ = false;
};

/// Replaces the file only once the new one is whole.
void write_whole(const std::filesystem::path& path, std::string_view text);

/// A nameless file in memory, which lasts as long as the process.
struct MemoryFile {
  int descriptor = memfd_create("numoe", MFD_CLOEXEC);

  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor); }
  [[nodiscard]] std::string text() const { return File(path(), File::Mode::kRead).read_to_end(SIZE_MAX); }
};

/// Opens and locks `path` + ".partial", keeping what an earlier attempt wrote, once it is clear that the
/// disk has room to grow it to `size` bytes.
File open_draft(const std::filesystem::path& path, uint64_t size);

}  // namespace numoe
