#include <spdlog/spdlog.h>

#include <sstream>

#include "coordinator/server/server.h"
#include "launch/commands/commands.h"
#include "launch/io/text_files.h"
#include "launch/ranks/shutdown.h"

namespace numoe::launch {
namespace {

std::vector<std::string> items_of(const std::string& list, std::string_view separator) {
  std::vector<std::string> items;
  std::istringstream lines(replace_all(list, separator, "\n"));
  for (std::string line; std::getline(lines, line);) {
    if (!trimmed(line).empty()) items.emplace_back(trimmed(line));
  }
  return items;
}

/// A key on each line. A comment starts with a # that is first on its line or follows a space.
std::vector<std::string> keys_in_file(const std::string& path) {
  std::vector<std::string> keys;
  // Files that were joined with `cat` have their byte-order marks inside.
  for (const std::string& line :
       items_of(replace_all(read_text_file(path, kMostSettingBytes), "\uFEFF", ""), "\r")) {
    if (!line.starts_with('#'))
      keys.emplace_back(trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#")))));
  }
  return keys;
}

std::vector<std::string> keys_for(const ServeOptions& options) {
  std::optional<std::string> list = options.api_keys;
  const char* variable = std::getenv("LLAMA_API_KEY");
  if (!list && options.api_key_file.empty()) {
    if (variable == nullptr) return {};
    list = variable;
  }
  std::vector<std::string> keys = items_of(list.value_or(""), ",");
  if (!options.api_key_file.empty())
    std::ranges::copy(keys_in_file(options.api_key_file), std::back_inserter(keys));
  if (keys.empty()) {
    throw Error(
        "the API key is empty, which would let everyone in; give one, or leave out --api-key, --api-key-file "
        "and LLAMA_API_KEY");
  }
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  return keys;
}

coordinator::ServiceSettings service_settings(const ServeOptions& options, const coordinator::Model& model) {
  const coordinator::AnswerDefaults defaults = answer_defaults(options.answer, model);
  const gguf::ModelFile& file = model.state().file;
  std::error_code failure;
  if (!options.slot_folder.empty()) std::filesystem::create_directories(options.slot_folder, failure);
  if (failure)
    throw Error("cannot make the folder '{}': {}; choose another --slot-save-path", options.slot_folder,
                failure.message());
  const std::string own_name = options.model.hub_name.empty()
                                   ? std::filesystem::path(file.name()).filename().string()
                                   : options.model.hub_name;
  return {options.alias.empty() ? own_name : options.alias, options.slot_folder, file.fingerprint(),
          defaults};
}

void log_progress(uint64_t request, const coordinator::Progress& progress) {
  const size_t evaluated = progress.done_tokens - std::min(progress.done_tokens, progress.cached_tokens);
  spdlog::info("request {}: at {} of {} prompt tokens, {:.1f} tokens/s", request, progress.done_tokens,
               progress.prompt_tokens, static_cast<double>(evaluated) / progress.seconds);
}

}  // namespace

coordinator::Access access_for(const ServeOptions& options) {
  coordinator::Access access{keys_for(options),
                             items_of(ascii_lowercase(options.origins), ","),
                             {ascii_lowercase(options.host), ascii_lowercase(comm::own_host_name())}};
  for (std::string& origin : access.origins) {
    if (origin != "*" && origin.find("://") == std::string::npos)
      throw Error("--cors-origins has '{}', which is no origin; write it as in http://localhost:3000",
                  origin);
    if (origin.ends_with('/') && !origin.ends_with("://")) origin.pop_back();
  }
  return access;
}

void log_listening(const coordinator::Listener& listener, const coordinator::Access& access) {
  spdlog::info("listening on {}", listener.url());
  if (!listener.is_on_loopback() && access.keys.empty())
    spdlog::warn("anyone who can reach this host can use the model; add --api-key");
}

void execute(const ServeOptions& options, engine::Rank& ranks) {
  const bool is_child = options.front_process != 0;
  if (options.most_models != 0 || !options.loads_on_demand)
    spdlog::warn("--models-max and --no-models-autoload do nothing without --models-preset or --models-dir");
  const coordinator::Access access = is_child ? coordinator::Access{{}, {}, {}, true} : access_for(options);
  coordinator::Model model(model_path(options.model));
  coordinator::ChatFormat format = chat_format(options, model);
  const coordinator::ServiceSettings settings = service_settings(options, model);
  std::optional<coordinator::Service> service;
  // Before the load, so that clients are told to wait.
  coordinator::Server server(
      {is_child ? options.front_socket : options.host, options.port, options.front_process}, access);
  if (!is_child) log_listening(server.listener(), access);

  load_for_answers(model, ranks, options);
  coordinator::Scheduler& scheduler = service.emplace(settings, model, format).scheduler;
  scheduler.measures_ranks = true;
  scheduler.on_long_prompt = log_progress;
  scheduler.on_answer = [](uint64_t request, const coordinator::Outcome& outcome) {
    spdlog::info("request {}, slot {}: {}", request, outcome.slot, describe_outcome(outcome));
  };
  const ShutdownHandler shutdown(ranks, [&](const std::string& cause) { server.close(cause); });
  server.open(*service);
  spdlog::info("ready{}: {} slot{} in a context of {} tokens, and up to {} for earlier prompts",
               is_child ? "" : " at " + server.listener().url(), options.engine.slots,
               options.engine.slots == 1 ? "" : "s", model.context(),
               format_bytes(model.state().cache_bytes.value_or(0)));
  try {
    model.state().thread.get();
  } catch (const std::exception& error) {
    server.close(error.what());
    throw;
  }
}

}  // namespace numoe::launch
