#include "comm/group.h"

#include "comm/host_window.h"
#include "comm/network.h"

namespace numoe::comm {
namespace {

/// One thread is slow to copy between sockets, so a rank's threads share the copying in pieces of this size.
constexpr size_t kCopyBytes = 16 * kKiB;

Range copy_piece(Range part, size_t index) {
  return Range{index * kCopyBytes, (index + 1) * kCopyBytes}.shifted(part.begin).overlap(part);
}

}  // namespace

Group::Group(const World& world, Pulse& pulse, GroupOptions options)
    : pulse_(pulse),
      rank_(world.rank()),
      size_(world.size()),
      slot_bytes_(options.slot_bytes),
      stream_bytes_(size_),
      broadcast_has_(size_),
      broadcast_needs_(size_, Range{0, 1}) {
  if (size_ == 1) return;
  const Pulse::Scope waiting(pulse_, Pulse::State::kWaiting);
  arrivals_.reserve(size_);
  network_ = std::make_unique<Network>(size_, slot_bytes_);
  const size_t part = options.ranks_per_host == 0 ? 0 : rank_ / options.ranks_per_host;
  window_ = std::make_unique<HostWindow>(network_->communicator().split_by_host().split(part), rank_, size_,
                                         slot_bytes_);
  for (size_t peer = 0; peer < size_; ++peer) spans_hosts_ = spans_hosts_ || !window_->includes(peer);
}

Group::~Group() {
  const Pulse::Scope waiting(pulse_, Pulse::State::kWaiting);
  window_.reset();
  network_.reset();
}

void Group::exchange(Transfers transfers, Executor& threads) {
  for (size_t writer = 0; writer < size_; ++writer) stream_bytes_[writer] = stream_bytes(transfers, writer);
  const size_t longest = std::ranges::max(stream_bytes_);
  for (Range window{0, slot_bytes_}; window.begin < longest; window = window.shifted(slot_bytes_)) {
    const Pulse::Scope waiting(pulse_, Pulse::State::kWaiting);
    ++round_;
    post(transfers, window.overlap({0, stream_bytes_[rank_]}), threads);
    collect(transfers, window, threads);
  }
}

void Group::post(Transfers transfers, Range part, Executor& threads) {
  // This slot last held round - 2. A rank that has posted round - 1 has finished reading that one.
  // Every rank posts every round, even an empty one, so no second flag is needed.
  if (!part.empty()) {
    for (size_t peer = 0; peer < size_; ++peer) {
      if (window_->includes(peer)) wait_for_post(peer, round_ - 1);
    }
  }
  std::byte* slot = window_->slot(rank_, round_);
  threads.run(ceil_div(part.size(), kCopyBytes), [&](size_t index, size_t /*thread*/) {
    write_stream(transfers, rank_, copy_piece(part, index), slot + index * kCopyBytes);
  });
  window_->rounds_posted(rank_).add(1);
  for (size_t peer = 0; peer < size_ && !part.empty(); ++peer) {
    if (!window_->includes(peer) && needs_from(transfers, peer, rank_))
      network_->start_send(peer, {slot, part.size()});
  }
}

void Group::collect(Transfers transfers, Range window, Executor& threads) {
  arrivals_.clear();
  size_t pieces = 0;
  for (size_t writer = 0; writer < size_; ++writer) {
    const Range part = window.overlap({0, stream_bytes_[writer]});
    if (part.empty() || !needs_from(transfers, rank_, writer)) continue;
    const bool is_near = window_->includes(writer);
    arrivals_.push_back(
        {writer, part,
         is_near ? window_->slot(writer, round_) : network_->start_receive(writer, part.size())});
    pieces = std::max(pieces, ceil_div(part.size(), kCopyBytes));
  }
  network_->finish(spin_time_);
  for (const Arrival& arrival : arrivals_) {
    if (window_->includes(arrival.writer)) wait_for_post(arrival.writer, round_);
  }
  threads.run(pieces * arrivals_.size(), [&](size_t task, size_t /*thread*/) {
    // Each rank starts at another writer, so that they don't all read one socket at once.
    const Arrival& arrival = arrivals_[(task + rank_) % arrivals_.size()];
    const size_t index = task / arrivals_.size();
    read_stream(transfers, rank_, arrival.writer, copy_piece(arrival.part, index),
                arrival.bytes + index * kCopyBytes);
  });
}

void Group::wait_for_post(size_t peer, uint32_t round) {
  Counter& posted = window_->rounds_posted(peer);
  if (spans_hosts_) {
    network_->progress_until([&] { return posted.has_reached(round); }, spin_time_);
  } else {
    posted.wait_until(round, spin_time_);
  }
}

void Group::broadcast(std::string& message, size_t from) {
  std::ranges::fill(broadcast_has_, Range{});
  broadcast_has_[from] = {0, 1};
  CallingThread thread;
  size_t bytes = message.size();
  exchange({{&bytes, 1, 0, sizeof(bytes), broadcast_has_, broadcast_needs_}}, thread);
  message.resize(bytes);
  exchange({{message.data(), 1, 0, bytes, broadcast_has_, broadcast_needs_}}, thread);
}

std::vector<std::string> Group::all_gather(const std::string& message) {
  std::vector<std::string> messages(size_, message);
  for (size_t from = 0; from < size_; ++from) broadcast(messages[from], from);
  return messages;
}

}  // namespace numoe::comm
