// Stalls threads at random: around every sleep and wake-up, and wherever the profiling timer finds one.

#include <dlfcn.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <ctime>

namespace {

std::atomic<uint64_t> draws{static_cast<uint64_t>(std::time(nullptr))};

void stall_one_time_in(uint64_t times) {
  const uint64_t random = (draws.fetch_add(1) * 0x9E3779B97F4A7C15U) >> 20;
  if (random % times != 0) return;
  const int saved_errno = errno;
  const timespec pause{0, static_cast<long>(random / times % 400'000)};
  nanosleep(&pause, nullptr);
  errno = saved_errno;
}

[[gnu::constructor]] void start_timer() {
  struct sigaction action {};
  action.sa_handler = [](int) { stall_one_time_in(1); };
  action.sa_flags = SA_RESTART;
  sigaction(SIGPROF, &action, nullptr);
  const itimerval period{{0, 500}, {0, 500}};
  setitimer(ITIMER_PROF, &period, nullptr);
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" long syscall(long number, ...) noexcept {
  static const auto real = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));
  va_list list;
  va_start(list, number);
  std::array<long, 6> words{};
  for (long& word : words) word = va_arg(list, long);
  va_end(list);
  if (number == SYS_futex) stall_one_time_in(8);
  const long result = real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
  if (number == SYS_futex) stall_one_time_in(8);
  return result;
}
