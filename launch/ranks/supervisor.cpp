#include "launch/ranks/supervisor.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>
#include <initializer_list>
#include <random>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "launch/io/text_files.h"
#include "node/kept_slices.h"
#include "tools/child.h"

namespace numoe::launch {
namespace {

constexpr const char* kSocketVariable = "NUMOE_SUPERVISOR";

// For the signal handler.
std::atomic<pid_t> mpirun_process{0};
std::atomic<int> ending_signal{0};

/// Arguments go through the environment because mpirun reads ":" and "--mca" even among a program's own.
std::string argument_variable(size_t index) { return fmt::format("NUMOE_ARGUMENT_{}", index); }

void pass_on_ending_signals() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int signal, siginfo_t* origin, void* /*context*/) {
    // A terminal signals mpirun too, and a second signal would make it skip its clean-up.
    const bool has_heard = origin->si_code == SI_KERNEL && getpgid(mpirun_process) == getpgrp();
    if (ending_signal.exchange(signal) == 0 && !has_heard) kill(mpirun_process, SIGTERM);
  };
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

[[noreturn]] void serve_as_init(pid_t child, const sigset_t& signals) {
  constexpr int kSignalledStatus = 128;
  while (true) {
    siginfo_t origin{};
    const int signal = sigwaitinfo(&signals, &origin);
    // The terminal sends its keys' signals to the child too.
    const bool child_has_heard = origin.si_code == SI_KERNEL && signal != SIGHUP;
    if (signal > 0 && signal != SIGCHLD && !child_has_heard) kill(child, signal);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != child) continue;
      std::_Exit(WIFSIGNALED(status) ? kSignalledStatus + WTERMSIG(status) : WEXITSTATUS(status));
    }
  }
}

}  // namespace

int run_supervised(std::span<const comm::HostRanks> hosts, const std::vector<std::string>& arguments,
                   RankInput input) {
  for (size_t i = 0; i < arguments.size(); ++i) setenv(argument_variable(i).c_str(), arguments[i].c_str(), 1);
  unsetenv(argument_variable(arguments.size()).c_str());
  const std::string name = fmt::format("numoe-{}-{}", getpid(), std::random_device()());
  setenv(kSocketVariable, name.c_str(), 1);
  const StreamSocket socket;
  socket.listen(name);
  const MemoryFile mpirun_output;

  mpirun_process = tools::start_mpirun(comm::prepare_mpirun(hosts), mpirun_output, input.hides_terminal);
  pass_on_ending_signals();
  auto reported = std::async(std::launch::async, [&] {
    return socket.lend({input.descriptor, STDOUT_FILENO, STDERR_FILENO}, texts_read());
  });
  // ThreadSanitizer holds a signal's handler back during a waitpid, but not during a join.
  std::thread([] { waitpid(mpirun_process, nullptr, 0); }).join();
  socket.stop_listening();
  if (ending_signal != 0) {
    std::signal(ending_signal, SIG_DFL);
    std::raise(ending_signal);
  }
  if (const std::optional<int> status = reported.get()) return *status;
  fmt::print(stderr, "\n{}", mpirun_output.text());
  if (const uint64_t kept = node::idle_kept_bytes(); kept != 0)
    fmt::print(stderr, "Kept weights take {} of memory, which numoe weights free releases.\n",
               format_bytes(kept));
  throw Error(
      "a rank was lost or did not start, as mpirun says above; after signal 9 check whether memory ran out, "
      "and if mpirun cannot start, bring the loopback interface up or use --ranks 1");
}

bool is_supervised() { return std::getenv(kSocketVariable) != nullptr; }

SupervisorLink::SupervisorLink(std::vector<std::string> own_arguments)
    : arguments_(std::move(own_arguments)) {
  const std::string name = environment_or(kSocketVariable, "");
  if (name.empty() || !arguments_.empty()) return;
  while (const char* argument = std::getenv(argument_variable(arguments_.size()).c_str()))
    arguments_.emplace_back(argument);
  keep_texts(socket_.emplace().borrow(name));
  std::signal(SIGPIPE, SIG_IGN);  // A reader that has had enough is no lost rank.
}

void SupervisorLink::report(int exit_status) const {
  if (socket_) socket_->report(exit_status);
}

void step_aside_if_init() {
  if (getpid() != 1) return;
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  std::signal(SIGCHLD, SIG_DFL);  // If it came ignored, the child's end would go unreported.
  if (const pid_t child = fork(); child > 0) serve_as_init(child, signals);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace numoe::launch
