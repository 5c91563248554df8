#include "base/counter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <utility>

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

bool Counter::spin_until(uint32_t target, SpinTime spin) const {
  using Clock = std::chrono::steady_clock;
  using std::chrono_literals::operator""ms;
  constexpr int kPollsPerClockReading = 32;
  // Beside another busy program, spinning makes every wait cost a time slice, whereas a thread that wakes
  // from sleep gets the CPU at once. A gap between two readings of the clock gives such a program away.
  constexpr auto kLostTurn = 2ms;
  constexpr auto kRestAfterLostTurn = 100ms;
  thread_local Clock::time_point resting_until;

  Clock::time_point now = Clock::now();
  for (const auto deadline = now + spin; now < deadline && now >= resting_until;) {
    for (int poll = 0; poll < kPollsPerClockReading && !has_reached(target); ++poll) relax_cpu();
    const Clock::time_point before = std::exchange(now, Clock::now());
    if (now - before > kLostTurn) resting_until = now + kRestAfterLostTurn;
    if (has_reached(target)) return true;
  }
  return false;
}

void Counter::wait_until(uint32_t target, SpinTime spin) {
  if (has_reached(target) || spin_until(target, spin)) return;
  while (!has_reached(target)) sleep_until(target, nullptr);
}

void Counter::nap_until(uint32_t target, std::chrono::nanoseconds at_most) {
  const timespec length{at_most.count() / std::nano::den, at_most.count() % std::nano::den};
  sleep_until(target, &length);
}

void Counter::sleep_until(uint32_t target, const timespec* at_most) {
  sleepers_.fetch_add(1);
  if (const uint32_t seen = value_.load(); !has_reached(seen, target))
    syscall(SYS_futex, &value_, FUTEX_WAIT, seen, at_most, nullptr, 0);
  sleepers_.fetch_sub(1);
}

}  // namespace numoe
