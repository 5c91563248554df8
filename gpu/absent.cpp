// The back end of a build without CUDA.

#include "gpu/device.h"

namespace numoe::gpu {
namespace {

[[noreturn]] void refuse() {
  throw Unusable("this numoe was built without CUDA; install the CUDA toolkit, then run scripts/build again");
}

}  // namespace

Card find_card() { refuse(); }

std::unique_ptr<Device> open(const DeviceSizes& /*sizes*/) { refuse(); }

}  // namespace numoe::gpu
