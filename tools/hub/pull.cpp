#include "tools/hub/pull.h"

#include <fstream>
#include <optional>

#include "base/environment.h"
#include "base/error.h"
#include "base/pending_file.h"
#include "tools/hub/cache.h"
#include "tools/hub/model_name.h"

namespace numoe::tools {
namespace {

namespace fs = std::filesystem;

/// Holds the path of the file that the bare name stands for, which only the hub's full list can tell.
constexpr const char* kDefaultRecord = "default";

fs::path cache_folder(const ModelName& name) {
  const std::string user_cache = environment_or("XDG_CACHE_HOME", environment_or("HOME", ".") + "/.cache");
  return fs::absolute(environment_or("NUMOE_CACHE", user_cache + "/numoe")) / name.repository;
}

void create_cache_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    throw Error("cannot create '{}': {}; set NUMOE_CACHE to a folder that you can write", folder.string(),
                error.message());
}

/// Empty if there is no record, or if the file of that name is something else.
std::string read_default(const fs::path& folder) {
  std::string path;
  std::ifstream record(folder / kDefaultRecord);
  const bool is_one_line = std::getline(record, path) && record.peek() == EOF;
  return is_one_line && path.ends_with(".gguf") ? path : "";
}

void record_default(const fs::path& folder, const std::string& path) {
  const std::string recorded = read_default(folder);
  if (recorded == path) return;
  if (recorded.empty() && fs::exists(fs::symlink_status(folder / kDefaultRecord))) {
    throw Error(
        "'{}' is in the place where numoe notes its choice of '{}'; move it, or name a type after a colon",
        (folder / kDefaultRecord).string(), path);
  }
  write_whole(folder / kDefaultRecord, path);
}

std::optional<fs::path> find_cached(const ModelName& asked) {
  ModelName name = asked;
  const fs::path folder = cache_folder(name);
  if (name.quantization.empty()) {
    name.quantization = read_default(folder);
    if (gguf_models({name.quantization}).empty()) return std::nullopt;
  }
  std::vector<std::string> paths;
  std::error_code absent;
  for (const auto& entry : fs::recursive_directory_iterator(folder, absent))
    paths.push_back(entry.path().lexically_relative(folder));
  const std::vector<std::string> matches = name.matches(paths);
  const auto is_here = [&](const std::string& path) { return fs::exists(folder / path); };
  if (matches.size() != 1 || !asked.is_sure_of(matches[0]) ||
      !std::ranges::all_of(files_of_model(matches[0]), is_here))
    return std::nullopt;
  return folder / matches[0];
}

[[noreturn]] void refuse_without_match(const ModelName& name, std::vector<std::string> paths) {
  if (const std::vector<std::string> models = gguf_models(paths); !models.empty()) {
    throw Error("'{}' has no file for '{}'; after the colon, give a type or name out of: {}", name.repository,
                name.quantization, fmt::join(models, ", "));
  }
  std::erase_if(paths, [](const std::string& path) { return !path.ends_with(".gguf"); });
  if (paths.empty())
    throw Error("'{}' has neither GGUF nor safetensors weights; name a repository that has", name.repository);
  throw Error(
      "'{}' has only files that go with a model; name the model's repository, or after a colon one of: {}",
      name.repository, fmt::join(paths, ", "));
}

fs::path pull_files(const ModelName& name, const Repository& repository, const fs::path& folder) {
  const std::vector<std::string> paths = repository.paths();
  const std::vector<std::string> matches = name.matches(paths);
  if (matches.empty() && gguf_models(paths).empty() && has_checkpoint(repository))
    return pull_checkpoint(name, repository, folder);
  if (matches.empty()) refuse_without_match(name, paths);
  if (matches.size() > 1) {
    throw Error("'{}' has several models that fit; after a colon, give a type or name out of: {}",
                name.repository, fmt::join(matches, ", "));
  }
  download(repository, files_of_model(matches[0]), folder);
  return folder / matches[0];
}

}  // namespace

fs::path pull(const std::string& name) {
  const ModelName model = ModelName::parse(name);
  const Repository repository(model.repository);
  const fs::path folder = cache_folder(model);
  create_cache_folder(folder);
  fs::path path = pull_files(model, repository, folder);
  if (model.quantization.empty()) record_default(folder, path.lexically_relative(folder));
  return path;
}

std::optional<fs::path> find_pulled(const std::string& name) { return find_cached(ModelName::parse(name)); }

fs::path find_or_pull(const std::string& name) {
  const std::optional<fs::path> cached = find_pulled(name);
  return cached ? *cached : pull(name);
}

}  // namespace numoe::tools
