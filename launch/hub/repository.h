#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "launch/hub/http.h"

namespace numoe::launch {

/// The main branch of a model repository on Hugging Face, or on the hub that HF_ENDPOINT names.
class Repository {
 public:
  /// Lists its files. `name` is OWNER/NAME.
  explicit Repository(std::string name);

  [[nodiscard]] std::vector<std::string> paths() const;

  /// Puts the file at `folder`/`path`, unless it is there. It resumes an earlier attempt, and the file takes
  /// its name only when its size and checksum are right.
  void download(const std::string& path, const std::filesystem::path& folder) const;

 private:
  struct Entry {
    uint64_t size;
    std::string sha256;  ///< Small files have none.
  };

  void add_entries(const std::string& listing);
  [[noreturn]] void fail(const HttpResult& result, const std::string& what) const;

  std::string name_;
  std::string endpoint_;
  std::string token_;
  std::map<std::string, Entry> entries_;
};

}  // namespace numoe::launch
