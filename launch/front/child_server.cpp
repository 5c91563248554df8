#include "launch/front/child_server.h"

#include <fcntl.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include "comm/mpirun.h"
#include "coordinator/json.h"
#include "coordinator/server/http/upstream.h"
#include "tools/child.h"

namespace numoe::launch {

ChildServer::ChildServer(const node::Machine& machine, Orders orders)
    : orders_(std::move(orders)),
      socket_name_(fmt::format("numoe-child-{}-{}", getpid(), std::random_device()())),
      thread_([this, &machine] {
        std::string cause;
        try {
          cause = run(machine);
        } catch (const std::exception& error) {
          cause = error.what();
        }
        orders_.on_end(cause);
      }) {}

void ChildServer::signal(int number) {
  const std::scoped_lock lock(mutex_);
  pending_signal_ = number;
  // Its group has any mpirun too, which must hear of a gentle end only once.
  if (process_ != 0 && number == SIGKILL) kill(-process_, number);
  if (process_ != 0) kill(process_, number);
}

// The child inherits this thread's CPUs, and gets SIGTERM if this thread ends.
std::string ChildServer::run(const node::Machine& machine) {
  static const std::string kProgram = comm::own_program();
  machine.bind_this_thread(orders_.cpus);
  std::vector<std::string> command{kProgram,     "serve",           "--front-socket",
                                   socket_name_, "--front-process", std::to_string(getpid())};
  command.insert(command.end(), orders_.arguments.begin(), orders_.arguments.end());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw Error("cannot open a pipe: {}; raise ulimit -n", errno_text());
  const auto closing = [](const int* descriptor) { close(*descriptor); };
  const std::unique_ptr<int, decltype(closing)> reading(ends.data(), closing);
  {
    const std::unique_ptr<int, decltype(closing)> writing(&ends[1], closing);
    const std::scoped_lock lock(mutex_);
    if (pending_signal_ != 0) return "it was stopped";
    process_ = tools::start_child(command, *writing, *writing, true);
  }
  follow_log(*reading);

  siginfo_t end{};
  while (waitid(P_PID, static_cast<id_t>(process_), &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  const std::scoped_lock lock(mutex_);
  waitpid(std::exchange(process_, 0), nullptr, 0);
  if (!last_error_.empty()) return last_error_;
  return fmt::format(
      "its server ended with {} {}; see the log, and after signal 9 check whether memory ran out",
      end.si_code == CLD_EXITED ? "status" : "signal", end.si_status);
}

// The pipe closes when rank 0 and any supervisor have ended.
void ChildServer::follow_log(int pipe) {
  constexpr int kQuietMilliseconds = 2000;
  std::string text;
  std::array<char, 4 * kKiB> buffer{};
  for (const Stopwatch clock;;) {
    // A small model loads in a moment, and a large one need not be asked all the time.
    const int milliseconds =
        is_ready_ ? kQuietMilliseconds : std::clamp(static_cast<int>(clock.seconds() * 50), 5, 250);
    pollfd watched{pipe, POLLIN, 0};
    const bool has_written = poll(&watched, 1, milliseconds) > 0;
    if (has_written) {
      const ssize_t count = read(pipe, buffer.data(), buffer.size());
      if (count <= 0) return;
      text.append(buffer.data(), static_cast<size_t>(count));
    }
    for (size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1))
      pass_on(text.substr(0, end));
    if (!is_ready_ || !has_written) check_health();
  }
}

void ChildServer::check_health() {
  try {
    const Stopwatch clock;
    const double patience = is_ready_ ? orders_.patience_seconds : 1;
    const bool is_well = coordinator::fetch_from_child(socket_name_, "/health", patience).has_value();
    // A prompt refusal only says that it is busy, or already on its way out.
    if (is_ready_ && !is_well && clock.seconds() > patience / 2) {
      last_error_ = fmt::format("its server did not answer for {} s, and was ended", patience);
      orders_.on_silence(socket_name_);
    }
    if (!is_well || is_ready_) return;
    // It may have shortened its context, to fit a card.
    const auto models = coordinator::fetch_from_child(socket_name_, "/v1/models", patience);
    is_ready_ = models.has_value();
    if (is_ready_) orders_.on_ready(coordinator::parse_json(*models).at("data").at(0).at("max_model_len"));
  } catch (const Error& error) {
    spdlog::debug("[{}] {}", orders_.label, error.what());  // The next time, a descriptor may be free.
  }
}

void ChildServer::pass_on(const std::string& line) {
  const size_t colon = line.find(": ");
  const spdlog::level::level_enum level = spdlog::level::from_str(line.substr(0, colon));
  const bool has_level = colon != std::string::npos && level != spdlog::level::off;
  const std::string message = has_level ? line.substr(colon + 2) : line;
  if (has_level && level >= spdlog::level::err) last_error_ = message;
  if (!message.empty())
    spdlog::log(has_level ? level : spdlog::level::warn, "[{}] {}", orders_.label, message);
}

}  // namespace numoe::launch
