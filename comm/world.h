#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <string>
#include <vector>

namespace numoe::comm {

/// All the ranks of this job. It owns the MPI library's lifetime; a lone process does not start MPI at all.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] size_t size() const { return members_.size(); }
  [[nodiscard]] const char* host_of(size_t rank) const { return members_[rank].host.data(); }

  /// Why these ranks cannot work together, with the cure, or empty. It is the same on all.
  [[nodiscard]] std::string mismatch() const;

  /// Ends every rank, for faults after which they cannot agree on anything. Any thread may call it.
  [[noreturn]] void abort(int exit_status) const;

 private:
  /// The first thing that ranks tell each other. Any two builds must be able to read it, so it never changes.
  struct Member {
    std::array<char, 72> host;
    std::array<char, 24> build;
    int has_threads;
  };

  bool uses_mpi_;
  pid_t launcher_ = 0;  ///< Only if the job spans hosts.
  size_t rank_ = 0;
  std::vector<Member> members_;
};

}  // namespace numoe::comm
