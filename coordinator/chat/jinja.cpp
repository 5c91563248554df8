#include "coordinator/chat/jinja.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "base/socket.h"
#include "base/units.h"

namespace numoe::coordinator {
namespace {

/// The distribution's, whatever environment is active: its package brings Jinja2.
constexpr const char* kPython = "/usr/bin/python3";
constexpr int kMostSeconds = 5;
constexpr size_t kMostBytes = 1024 * kMiB;
constexpr const char* kHelperSource =
#include "coordinator/chat/render_template.py.inc"
    ;

}  // namespace

Jinja::Jinja(std::string source) : source_(std::move(source)) {
  try {
    render(nullptr);
  } catch (const Error&) {
    end_helper();
    throw;
  }
}

void Jinja::start_helper() {
  const auto [ours, its] = socket_pair();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, its, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, its, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  // In a group of its own, it does not hear the terminal's Ctrl-C.
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETPGROUP);
  std::vector<std::string> words{
      kPython, "-I", "-c", kHelperSource, std::to_string(kMostSeconds), std::to_string(kMostBytes)};
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const int failure = posix_spawn(&helper_, kPython, &files, &settings, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  close(its);
  socket_ = ours;
  if (failure == 0) return;
  helper_ = 0;
  close(ours);
  throw Error("cannot start {}, which renders chat templates: {}; install python3-jinja2", kPython,
              std::generic_category().message(failure));
}

int Jinja::end_helper() {
  int status = 0;
  if (helper_ == 0) return status;
  close(socket_);
  waitpid(std::exchange(helper_, 0), &status, 0);
  return status;
}

std::string Jinja::ask(const std::string& line) const {
  return send_all(socket_, line) ? receive_line(socket_) : "";
}

std::string Jinja::render(Json variables) {
  const std::string line = to_text({{"template", source_}, {"variables", std::move(variables)}}) + '\n';
  const std::scoped_lock lock(mutex_);
  if (helper_ == 0) start_helper();
  const std::string reply = ask(line);
  if (reply.empty()) {
    const int status = end_helper();
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
      throw Error("the chat template took more than {} s; send fewer messages, or mend the template",
                  kMostSeconds);
    throw Error("{} ended while it rendered the chat template; install python3-jinja2, or try again",
                kPython);
  }
  const Json result = Json::parse(reply);
  if (result.contains("text")) return result["text"];
  throw Error("the chat template failed: {}; change the messages, or name another with --chat-template-file",
              result["error"].get<std::string>());
}

}  // namespace numoe::coordinator
