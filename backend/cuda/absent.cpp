// The back end of a build without CUDA.

#include "backend/accelerator.h"

namespace numoe::backend {
namespace {

[[noreturn]] void refuse() {
  throw NoCard("this numoe was built without CUDA; install the CUDA toolkit, then run scripts/build again");
}

}  // namespace

size_t count_cards() { refuse(); }

std::vector<uint64_t> list_card_bytes() { return {}; }

Card find_card(size_t /*number*/) { refuse(); }

std::unique_ptr<Accelerator> open_gpu(size_t /*number*/, const DeviceSizes& /*sizes*/) { refuse(); }

}  // namespace numoe::backend
