#include "kernels/dispatch/instruction_sets.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

#include "kernels/avx2/avx2.h"
#include "kernels/avx512/avx512.h"
#include "kernels/dispatch/trial.h"
#include "kernels/portable/portable.h"

namespace numoe::kernels {

#ifdef __x86_64__
namespace {

/// Each process must ask for AMX's registers, or their first use ends it. Linux refuses if there are none.
bool request_tiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which headers before Linux 5.16 lack.
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace
#endif

std::span<const InstructionSet> supported_instruction_sets() {
  static const std::vector<InstructionSet> kSets = [] {
    std::vector<InstructionSet> sets;
#ifdef __x86_64__
    // Every CPU with AVX2 and FMA also has F16C.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni")) {
        sets.push_back({"avx512", avx512::kernels()});
        if (request_tiles()) {
          // The two give the same bits, so a clock may choose.
          const KernelSet amx = avx512::kernels_with_amx();
          sets.insert(prefills_faster(amx, avx512::kernels()) ? sets.begin() : sets.end(), {"amx", amx});
        }
        // Only AMD's cores multiply BF16 faster than f32.
        if (__builtin_cpu_supports("avx512bf16"))
          sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(),
                      {"avx512-bf16", avx512::kernels_with_bf16(), false});
      }
      sets.push_back({"avx2", avx2::kernels()});
    }
#endif
    sets.push_back({"portable", portable::kernels()});
    return sets;
  }();
  return kSets;
}

}  // namespace numoe::kernels
