#include "comm/network.h"

#include <algorithm>
#include <thread>

#include "base/function_ref.h"

namespace numoe::comm {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kTag = 0;
/// It is what waking an idle host takes at most. Shorter ones would cost more than 1% of a core.
constexpr Clock::duration kLongestNap = std::chrono::milliseconds(4);
/// A neighbour cuts it short.
constexpr Clock::duration kLongestLightNap = std::chrono::milliseconds(100);

/// MPI's own waits spin for ever. This one naps once `spin` is over, for a small part of the time waited.
void poll_until(FunctionRef<bool()> is_done, SpinTime spin, FunctionRef<void(Clock::duration)> nap) {
  for (const auto start = Clock::now(); !is_done();) {
    if (const Clock::duration waited = Clock::now() - start; waited > spin) nap(waited / 8);
  }
}

}  // namespace

Network::Network(const World& world) : communicator_(world) {
  sends_.reserve(world.size());
  receives_.reserve(world.size());
}

void Network::start_send(size_t peer, std::span<const std::byte> bytes) {
  MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, static_cast<int>(peer), kTag,
            communicator_.handle(), &sends_.emplace_back());
}

void Network::start_receive(size_t peer, std::span<std::byte> bytes) {
  MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, static_cast<int>(peer), kTag,
            communicator_.handle(), &receives_.emplace_back());
}

void Network::finish(std::vector<MPI_Request>& requests, SpinTime spin) {
  if (requests.empty()) return;
  const auto all_complete = [&] {
    int complete = 0;
    // A test that completes a request by making progress reports it only at the next one.
    for (int test = 0; test < 2 && complete == 0; ++test)
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &complete, MPI_STATUSES_IGNORE);
    return complete != 0;
  };
  poll_until(all_complete, spin,
             [](Clock::duration length) { std::this_thread::sleep_for(std::min(length, kLongestNap)); });
  requests.clear();
}

void Network::wait_until(Counter& counter, uint32_t target, SpinTime spin) {
  constexpr int kUnusedTag = 1;  // A probe that finds a message would return without making progress.
  const auto progress = [&] {
    if (counter.has_reached(target)) return true;
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, kUnusedTag, communicator_.handle(), &found, MPI_STATUS_IGNORE);
    return false;
  };
  poll_until(progress, spin,
             [&](Clock::duration length) { counter.nap_until(target, std::min(length, kLongestLightNap)); });
}

}  // namespace numoe::comm
