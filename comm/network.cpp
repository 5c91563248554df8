#include "comm/network.h"

#include <algorithm>
#include <thread>

namespace numoe::comm {
namespace {

constexpr int kTag = 0;

/// MPI's own waits spin for ever. This one naps once `spin` is over, for a small part of the time waited.
void poll_until(FunctionRef<bool()> is_done, SpinTime spin) {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration kLongestNap = std::chrono::milliseconds(2);
  for (const auto start = Clock::now(); !is_done();) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > spin) std::this_thread::sleep_for(std::min(waited / 8, kLongestNap));
  }
}

}  // namespace

Network::Network(size_t world_size, size_t max_message_bytes)
    : max_message_bytes_(max_message_bytes), inboxes_(world_size) {
  requests_.reserve(2 * world_size);
}

void Network::start_send(size_t peer, std::span<const std::byte> bytes) {
  MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, static_cast<int>(peer), kTag,
            communicator_.handle(), &requests_.emplace_back());
}

const std::byte* Network::start_receive(size_t peer, size_t bytes) {
  inboxes_[peer].resize(max_message_bytes_);
  MPI_Irecv(inboxes_[peer].data(), static_cast<int>(bytes), MPI_BYTE, static_cast<int>(peer), kTag,
            communicator_.handle(), &requests_.emplace_back());
  return inboxes_[peer].data();
}

void Network::finish(SpinTime spin) {
  if (requests_.empty()) return;
  const auto all_complete = [&] {
    int complete = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &complete, MPI_STATUSES_IGNORE);
    return complete != 0;
  };
  poll_until(all_complete, spin);
  requests_.clear();
}

void Network::progress_until(FunctionRef<bool()> is_done, SpinTime spin) {
  constexpr int kUnusedTag = 1;  // A probe that finds a message would return without making progress.
  const auto progress = [&] {
    if (is_done()) return true;
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, kUnusedTag, communicator_.handle(), &found, MPI_STATUS_IGNORE);
    return false;
  };
  poll_until(progress, spin);
}

}  // namespace numoe::comm
