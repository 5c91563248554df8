#pragma once

// A slot on disk. docs/internals.md describes the format.

#include <filesystem>

#include "coordinator/prompt_cache/slots.h"

namespace numoe::coordinator {

/// All that decides a cache's bits, beside its tokens. The rounding of other kernels is let pass.
struct CacheOrigin {
  CacheOrigin(const control::Load& load, uint64_t model_fingerprint);

  std::string model;
  std::string overrides;
};

// Both require an idle slot, and return the size of the file. The disk's faults are OwnFaults.
/// Replaces only a saved slot, only by one with tokens, and only once the new file is whole.
size_t save_slot(Slots& slots, size_t slot, const CacheOrigin& origin, const std::filesystem::path& path);
/// A file that is damaged, of another model or too long gives an Error, and leaves the slot as it was.
size_t restore_slot(Slots& slots, size_t slot, Owner owner, const CacheOrigin& origin,
                    const std::filesystem::path& path);

}  // namespace numoe::coordinator
