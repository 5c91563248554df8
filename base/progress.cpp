#include "base/progress.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace numoe {
namespace {

constexpr double kSecondsBetweenRedraws = 0.2;
constexpr double kSecondsBetweenLines = 5;

}  // namespace

Progress::Progress(std::string label, uint64_t total_bytes, uint64_t done_bytes)
    : label_(std::move(label)),
      total_(total_bytes),
      done_(done_bytes),
      done_at_start_(done_bytes),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      next_showing_(on_terminal_ ? kSecondsBetweenRedraws : kSecondsBetweenLines) {}

Progress::~Progress() {
  if (line_is_open_) std::fputc('\n', stderr);
}

void Progress::advance(uint64_t bytes) {
  done_ += bytes;
  if (bytes != 0 && (done_ == total_ || clock_.seconds() >= next_showing_)) show();
}

void Progress::show() {
  if (!spdlog::should_log(spdlog::level::info)) return;
  const double seconds = clock_.seconds();
  next_showing_ = seconds + (on_terminal_ ? kSecondsBetweenRedraws : kSecondsBetweenLines);
  const auto rate =
      static_cast<uint64_t>(static_cast<double>(done_ - done_at_start_) / std::max(seconds, 1e-6));
  const std::string line =
      fmt::format("{}: {}% of {}, {}/s", label_, 100 * done_ / std::max<uint64_t>(total_, 1),
                  format_bytes(total_), format_bytes(rate));
  if (on_terminal_) {
    fmt::print(stderr, "\r{}\033[K", line);
    line_is_open_ = true;
  } else {
    spdlog::info(line);
  }
}

}  // namespace numoe
