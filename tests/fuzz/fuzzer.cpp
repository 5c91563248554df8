// libFuzzer's entry points. Usage: NUMOE_FUZZ_TARGET=NAME fuzzer CORPUS_FOLDER [OPTION...]

#include <spdlog/spdlog.h>

#include <fstream>

#include "base/environment.h"
#include "tests/fuzz/target.h"

namespace {

const numoe::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer declares them.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  spdlog::set_level(spdlog::level::off);
  for (const numoe::fuzz::Target* target : numoe::fuzz::kTargets) {
    if (target->name == numoe::environment_or("NUMOE_FUZZ_TARGET", "")) chosen = target;
  }
  if (chosen == nullptr) {
    for (const numoe::fuzz::Target* target : numoe::fuzz::kTargets) fmt::print("{}\n", target->name);
    std::exit(0);
  }
  if (*argc > 1 && std::filesystem::is_directory((*argv)[1])) {
    for (size_t index = 0; const std::string& seed : chosen->seeds())
      std::ofstream(fmt::format("{}/seed-{}", (*argv)[1], index++)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static_cast<void>(chosen->accepts({data, size}));
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
