#pragma once

// A *slice* is one rank's packed weights in System V memory that outlives it. A second, small segment holds
// its label, so that reading the label does not count as using the slice.

#include <cstdint>
#include <string>
#include <vector>

#include "base/mapping.h"

namespace numoe::node {

struct SliceLabel {
  std::string model;      ///< Its canonical path.
  uint64_t file_version;  ///< See gguf::ModelFile::version.
  uint64_t layout;        ///< A hash of all else that decides the bytes, and their nodes.
  uint32_t rank;
  uint32_t ranks;
  std::vector<unsigned> nodes;
};

struct KeptSlice {
  SliceLabel label;
  int label_segment;
  int segment;     ///< -1 if it is gone.
  uint64_t bytes;  ///< In memory or swap.
  bool is_whole;
  bool is_in_use;

  /// Its memory returns as soon as no process uses it.
  void free() const;
  /// Says that all its bytes are written.
  void mark_whole() const;
};

/// This user's, on this host.
std::vector<KeptSlice> list_kept_slices();
/// Of those that no process uses.
uint64_t idle_kept_bytes();

/// Returns it with its mapping, which holds zeros. Throws an Error if the kernel refuses.
std::pair<KeptSlice, Mapping> create_kept_slice(const SliceLabel& label, size_t bytes);

}  // namespace numoe::node
