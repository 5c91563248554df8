#include "base/counter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace numoe {
namespace {

void relax_cpu() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

// std::atomic::wait is of no use here: its futex is private to one process.
void Counter::add(uint32_t amount) {
  value_.fetch_add(amount);
  if (sleepers_.load() != 0) syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Counter::wait_until(uint32_t target, SpinTime spin) {
  using Clock = std::chrono::steady_clock;
  constexpr int kPollsPerClockReading = 32;

  if (has_reached(target)) return;
  for (const auto deadline = Clock::now() + spin; Clock::now() < deadline;) {
    for (int poll = 0; poll < kPollsPerClockReading; ++poll) {
      if (has_reached(target)) return;
      relax_cpu();
    }
  }
  sleepers_.fetch_add(1);
  for (uint32_t seen = value_.load(); !has_reached(seen, target); seen = value_.load()) {
    syscall(SYS_futex, &value_, FUTEX_WAIT, seen, nullptr, nullptr, 0);
  }
  sleepers_.fetch_sub(1);
}

}  // namespace numoe
