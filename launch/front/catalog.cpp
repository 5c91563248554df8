#include "launch/front/catalog.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <deque>
#include <filesystem>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "gguf/model_file.h"
#include "launch/front/preset_file.h"
#include "launch/options/foreign.h"
#include "tools/hub/model_name.h"

namespace numoe::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFrontOptions{"--host",         "--port",         "--api-key",
                                   "--api-key-file", "--cors-origins", "--models-preset",
                                   "--models-dir",   "--models-max",   "--models-autoload",
                                   "--front-socket", "--front-process"};
constexpr std::array kModelOptions{"--model", "--hf-repo", "--hf-file", "--alias"};

/// Removes those of some options, and returns them.
Settings take_out(Settings& settings, std::span<const char* const> options) {
  const auto is_other = [&](const Setting& setting) {
    return std::ranges::count(options, setting.option) == 0;
  };
  const auto rest = std::ranges::stable_partition(settings, is_other);
  Settings taken(rest.begin(), rest.end());
  settings.erase(rest.begin(), rest.end());
  return taken;
}

void forget_variables() {
  std::vector<std::string> names{"LLAMA_API_KEY"};
  for (char** next = environ; *next != nullptr; ++next) {
    const std::string_view entry = *next;
    if (entry.starts_with(kVariablePrefix)) names.emplace_back(entry.substr(0, entry.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

/// Sorted. A folder that we may not read, such as lost+found, has none.
std::vector<std::string> paths_in(const fs::path& folder) {
  std::vector<std::string> paths;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

/// The whole files and first shards among them.
std::vector<std::string> models_among(std::vector<std::string> paths) {
  std::erase_if(
      paths, [](const std::string& path) { return tools::gguf_models({fs::path(path).filename()}).empty(); });
  return paths;
}

std::string name_of_file(const std::string& path) {
  const auto shard = gguf::ShardName::parse(path);
  return shard ? fs::path(shard->stem).filename() : fs::path(path).stem();
}

/// A file has its own name, unless it is the only model in a sub-folder and takes that one's path.
std::vector<PresetSection> scan_folder(const std::string& root) {
  // Enough for OWNER/REPOSITORY/QUANTISATION, and an end to links that lead in a circle.
  constexpr size_t kMostDepth = 3;
  if (!fs::is_directory(root))
    throw Error("--models-dir '{}' is no folder; name one that has GGUF files", root);
  std::vector<PresetSection> found;
  for (std::deque<std::pair<std::string, size_t>> folders{{root, 0}}; !folders.empty(); folders.pop_front()) {
    const auto& [folder, depth] = folders.front();
    const std::vector<std::string> paths = paths_in(folder);
    const std::vector<std::string> models = models_among(paths);
    for (const std::string& path : models) {
      const fs::path relative = fs::path(path).lexically_relative(root);
      const std::string name =
          depth != 0 && models.size() == 1 ? relative.parent_path().string() : name_of_file(path);
      const bool is_taken = std::ranges::count(found, name, &PresetSection::name) != 0;
      found.push_back({is_taken ? relative.string() : name, {{"model", path}}});
    }
    for (const std::string& path : paths) {
      if (std::error_code unreadable; depth < kMostDepth && fs::is_directory(path, unreadable))
        folders.emplace_back(path, depth + 1);
    }
  }
  return found;
}

/// Reads the keys that are no options, and returns the settings of the others.
Settings read_section(const PresetSection& section, CatalogEntry& entry) {
  std::vector<std::pair<std::string, std::string>> values;
  for (const auto& [key, value] : section.values) {
    if (key == "load-on-startup") {
      const std::optional<bool> truth = truth_of(value);
      if (!truth) throw Error("load-on-startup is '{}'; write true or false", value);
      entry.loads_at_start = *truth;
    } else if (key == "stop-timeout") {
      if (!(std::istringstream(value) >> entry.stop_seconds) || entry.stop_seconds < 0)
        throw Error("stop-timeout is '{}'; give a number of seconds", value);
    } else {
      values.emplace_back(key, value);
    }
  }
  std::vector<std::string> notes;
  Settings settings = settings_from_keys(values, notes);
  for (const Setting& setting : take_out(settings, kFrontOptions))
    notes.push_back(fmt::format("{} does nothing in a preset; give it on the command line", setting.option));
  for (const std::string& note : notes) spdlog::warn("[{}]: {}", section.name, note);
  return settings;
}

/// Nobody should think that a preset has closed the server.
void refuse_keys(const PresetSection& section) {
  for (const auto& [key, value] : section.values) {
    if (replace_all(ascii_lowercase(key), "_", "-").find("api-key") != std::string::npos)
      throw Error("[{}] has {}, but all models share the front's keys; give them on the command line",
                  section.name, key);
  }
}

/// Fills in what follows from its settings.
void settle_entry(CatalogEntry& entry) {
  if (!entry.has("--model") && !entry.has("--hf-repo")) {
    if (entry.name.find('/') == std::string::npos)
      throw Error("it names no model; add model = FILE or hf-repo = REPO");
    entry.settings.push_back({"--hf-repo", {"--hf-repo", entry.name}});
  }
  std::vector<std::string> words = words_of(entry.settings);
  words.insert(words.begin(), "serve");
  const std::optional<Options> parsed = parse_options(words);
  if (!parsed) throw Error("it asks for help; remove that key");
  entry.options = std::get<ServeOptions>(parsed->command);
  entry.peer_timeout = parsed->peer_timeout;
  std::istringstream aliases(entry.options.alias);
  for (std::string alias; std::getline(aliases, alias, ',');) entry.aliases.emplace_back(trimmed(alias));
  take_out(entry.settings, std::array{"--alias", "--replicas"});
}

/// The preset's first section is its [*].
std::vector<PresetSection> list_sections(const ServeOptions& serve) {
  std::vector<PresetSection> sections =
      serve.models_preset.empty() ? std::vector<PresetSection>{{"*"}} : read_preset_file(serve.models_preset);
  if (serve.models_folder.empty()) return sections;
  for (const PresetSection& found : scan_folder(serve.models_folder)) {
    const auto own = std::ranges::find(sections, found.name, &PresetSection::name);
    if (own == sections.end())
      sections.push_back(found);
    else
      own->values.insert(own->values.begin(), found.values[0]);
  }
  return sections;
}

}  // namespace

std::vector<CatalogEntry> read_catalog(const Options& given) {
  const auto& serve = std::get<ServeOptions>(given.command);
  forget_variables();
  Settings lowest = given.of_environment;
  Settings highest = given.of_command_line;
  const Settings lone_model = layered(take_out(lowest, kModelOptions), take_out(highest, kModelOptions));
  for (Settings* settings : {&lowest, &highest}) {
    take_out(*settings, kFrontOptions);
    take_out(*settings, std::array{"--numa-nodes"});  // It confines the front, which divides those nodes.
  }

  const std::vector<PresetSection> sections = list_sections(serve);
  for (const PresetSection& section : sections) refuse_keys(section);
  CatalogEntry usual;
  usual.settings = layered(lowest, read_section(sections[0], usual));
  std::vector<CatalogEntry> catalog;
  const auto add = [&](const std::string& name, FunctionRef<Settings(CatalogEntry&)> read_own) {
    CatalogEntry& entry = catalog.emplace_back(usual);
    entry.name = name;
    try {
      entry.settings = layered(layered(entry.settings, read_own(entry)), highest);
      settle_entry(entry);
    } catch (const Error& error) {
      entry.fault = fmt::format("'{}' cannot be loaded: {}", name, error.what());
    }
  };
  if (!serve.model.path.empty() || !serve.model.hub_name.empty()) {
    const std::string own_name =
        serve.model.path.empty() ? serve.model.hub_name : fs::path(serve.model.path).filename().string();
    add(serve.alias.empty() ? own_name : serve.alias.substr(0, serve.alias.find(',')),
        [&](CatalogEntry& entry) {
          entry.loads_at_start = true;
          return Settings(lone_model);
        });
  }
  for (const PresetSection& section : std::span(sections).subspan(1))
    add(section.name, [&](CatalogEntry& entry) { return read_section(section, entry); });

  if (catalog.empty())
    throw Error(
        "there is no model to serve; add -m FILE, a [section] to the preset, or a GGUF file to the folder");
  if (std::ranges::none_of(catalog, &std::string::empty, &CatalogEntry::fault))
    throw Error("{}", catalog[0].fault);
  for (const CatalogEntry& entry : catalog) {
    if (!entry.fault.empty()) spdlog::warn("{}", entry.fault);
  }
  return catalog;
}

}  // namespace numoe::launch
