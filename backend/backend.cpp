#include "backend/backend.h"

#include <array>
#include <stdexcept>

namespace numoe::backend {
namespace {

/// By Feature. The CPUs have them all, and CUDA has none yet.
constexpr std::array kLackedByCuda{"gated attention",
                                   "DeltaNet layers",
                                   "sparse attention",
                                   "a dense FFN beside its experts",
                                   "a gate on its shared expert",
                                   "more than 64 experts for each token",
                                   "attention sinks",
                                   "biases on its experts",
                                   "a norm over all heads",
                                   "a compressed KV cache",
                                   "several residual streams",
                                   "latent experts"};

[[noreturn]] void lack() { throw std::logic_error("a block uses a feature that it did not require"); }

}  // namespace

void require(Device device, Feature feature) {
  if (device == Device::kCpu) return;
  throw Unusable("this model has {}, which the GPU does not run yet; leave -ngl out",
                 kLackedByCuda.at(static_cast<size_t>(feature)));
}

void Backend::gate_heads(Rows /*values*/, Rows /*gates*/) { lack(); }
void Backend::apply_delta_rule(const DeltaRule& /*rule*/) { lack(); }
void Backend::score_positions(const IndexScores& /*index*/) { lack(); }
void Backend::choose_positions(const IndexScores& /*index*/, size_t /*top_k*/, uint32_t* /*chosen*/) {
  lack();
}
void Backend::scale_inputs(Rows /*in*/, const float* /*factors*/, Rows /*out*/) { lack(); }
void Backend::gate_tokens(Rows /*in*/, const float* /*weights*/, float* /*gates*/) { lack(); }
void Backend::pool_rows(const Pooling& /*pooling*/) { lack(); }
void Backend::square_heads(Rows /*in*/, Rows /*out*/) { lack(); }
void Backend::normalize_over_heads(const NormOverHeads& /*norm*/) { lack(); }
void Backend::activate(kernels::Activation /*activation*/, Rows /*values*/) { lack(); }
void Backend::mix_streams(const StreamMix& /*mix*/) { lack(); }
void Backend::update_streams(const StreamUpdate& /*update*/) { lack(); }
void Backend::weigh_by_sinkhorn(const SinkhornWeights& /*rule*/) { lack(); }
void Backend::weigh_by_softmax(const SoftmaxWeights& /*rule*/) { lack(); }
void Backend::gate_by_match(const MatchGate& /*gate*/) { lack(); }
void Backend::convolve(const Convolution& /*convolution*/) { lack(); }

}  // namespace numoe::backend
