#include "node/kept_slices.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <bitset>
#include <climits>
#include <fstream>
#include <map>
#include <sstream>

#include "base/error.h"

namespace numoe::node {
namespace {

// A label has an even key from this range, and its slice the next. Every version must find every other's, so
// neither this nor the stored label may change.
constexpr int kFirstKey = 0x6e6d0000;
constexpr int kEndOfKeys = kFirstKey + 0x10000;
constexpr uint64_t kMagic = 0x317068656f6d756e;

struct StoredLabel {
  std::atomic<uint64_t> magic;
  std::atomic<uint64_t> is_whole;
  int64_t segment;
  uint64_t file_version;
  uint64_t layout;
  uint32_t rank;
  uint32_t ranks;
  std::bitset<1024> nodes;
  std::array<char, PATH_MAX> model;
};

struct SegmentFacts {
  int id;
  uint64_t users;
  uint64_t bytes;
};

/// By key. Nobody else can have made or written them.
std::map<int, SegmentFacts> own_segments() {
  std::map<int, SegmentFacts> segments;
  std::ifstream table("/proc/sysvipc/shm");
  for (std::string line; std::getline(table, line);) {
    enum Column { kKey, kId, kMode, kUsers = 6, kOwner, kCreator = 9, kResident = 14, kSwapped, kColumns };
    std::array<int64_t, kColumns> row{};
    std::istringstream words(line);
    for (int64_t& number : row) words >> number;
    // The mode is in octal, after any flags. A segment that was freed has lost its key.
    if (words && row[kKey] >= kFirstKey && row[kKey] < kEndOfKeys && row[kMode] % 1000 == 600 &&
        row[kOwner] == geteuid() && row[kCreator] == geteuid()) {
      segments[static_cast<int>(row[kKey])] = {static_cast<int>(row[kId]), static_cast<uint64_t>(row[kUsers]),
                                               static_cast<uint64_t>(row[kResident] + row[kSwapped])};
    }
  }
  return segments;
}

StoredLabel* label_in(const Mapping& mapping) { return reinterpret_cast<StoredLabel*>(mapping.get()); }

SliceLabel read_label(const StoredLabel& stored) {
  SliceLabel label{stored.model.data(), stored.file_version, stored.layout, stored.rank, stored.ranks, {}};
  for (unsigned node = 0; node < stored.nodes.size(); ++node) {
    if (stored.nodes[node]) label.nodes.push_back(node);
  }
  return label;
}

/// Returns its mapping, or null if another has that key.
Mapping try_key(int key, size_t bytes, int& segment) {
  segment = create_segment(bytes, key);
  if (segment < 0 && errno == EEXIST) return {};
  if (Mapping mapping = segment >= 0 ? map_segment(segment) : Mapping()) return mapping;
  const std::string reason = errno_text();
  if (segment >= 0) release_segment(segment);
  throw Error(
      "cannot keep {} of weights: {}; raise the sysctls kernel.shmmax and kernel.shmall, or leave "
      "--keep-weights "
      "out",
      format_bytes(bytes), reason);
}

}  // namespace

void KeptSlice::free() const {
  // The label goes last, so that no memory is ever without one.
  if (segment >= 0) release_segment(segment);
  release_segment(label_segment);
}

void KeptSlice::mark_whole() const {
  // Someone may have freed it meanwhile.
  if (const Mapping mapping = map_segment(label_segment)) label_in(mapping)->is_whole = 1;
}

std::vector<KeptSlice> list_kept_slices() {
  std::vector<KeptSlice> slices;
  const std::map<int, SegmentFacts> segments = own_segments();
  for (const auto& [key, facts] : segments) {
    const Mapping mapping = key % 2 == 0 ? map_segment(facts.id) : Mapping();
    const StoredLabel* stored = label_in(mapping);
    if (stored == nullptr || stored->magic != kMagic) continue;
    KeptSlice& slice = slices.emplace_back(KeptSlice{read_label(*stored), facts.id, -1, 0, false, false});
    const auto weights = segments.find(key + 1);
    if (weights == segments.end() || weights->second.id != stored->segment) continue;
    slice.segment = weights->second.id;
    slice.bytes = weights->second.bytes;
    slice.is_whole = stored->is_whole != 0;
    slice.is_in_use = weights->second.users != 0;
  }
  return slices;
}

uint64_t idle_kept_bytes() {
  uint64_t bytes = 0;
  for (const KeptSlice& slice : list_kept_slices()) bytes += slice.is_in_use ? 0 : slice.bytes;
  return bytes;
}

std::pair<KeptSlice, Mapping> create_kept_slice(const SliceLabel& label, size_t bytes) {
  KeptSlice slice{label, -1, -1, 0, false, true};
  for (int key = kFirstKey; key < kEndOfKeys; key += 2) {
    Mapping weights = try_key(key + 1, bytes, slice.segment);
    if (!weights) continue;
    const Mapping of_label = try_key(key, sizeof(StoredLabel), slice.label_segment);
    if (!of_label) {
      release_segment(slice.segment);
      continue;
    }
    StoredLabel& stored = *label_in(of_label);
    stored.segment = slice.segment;
    stored.file_version = label.file_version;
    stored.layout = label.layout;
    stored.rank = label.rank;
    stored.ranks = label.ranks;
    for (const unsigned node : label.nodes) stored.nodes.set(node);
    label.model.copy(stored.model.data(), stored.model.size() - 1);
    stored.magic = kMagic;
    return {slice, std::move(weights)};
  }
  throw Error("all keys for kept weights are taken; run numoe weights free");
}

}  // namespace numoe::node
