#include <spdlog/spdlog.h>

#include "engine/rank/weight_sharing.h"
#include "launch/commands/commands.h"
#include "node/topology.h"

namespace numoe::launch {
namespace {

const char* state_of(const node::KeptSlice& slice) {
  if (slice.is_in_use) return slice.is_whole ? "in use" : "loading";
  return slice.is_whole ? "idle" : "unfinished";
}

void print_slices(const std::vector<node::KeptSlice>& slices) {
  constexpr std::string_view kRow = "{:>6}  {:>5}  {:>11}  {:<10}  {}\n";
  print_result(fmt::format(kRow, "rank", "node", "size", "state", "model"));
  for (const node::KeptSlice& slice : slices) {
    print_result(fmt::format(kRow, fmt::format("{}/{}", slice.label.rank, slice.label.ranks),
                             node::format_list(slice.label.nodes), format_bytes(slice.bytes), state_of(slice),
                             slice.label.model));
  }
}

void free_slices(const std::vector<node::KeptSlice>& slices, bool also_in_use) {
  uint64_t idle = 0;
  uint64_t in_use = 0;
  for (const node::KeptSlice& slice : slices) {
    (slice.is_in_use ? in_use : idle) += slice.bytes;
    if (!slice.is_in_use || also_in_use) slice.free();
  }
  spdlog::info("freed {}", format_bytes(idle));
  if (in_use == 0) return;
  spdlog::info("{} is in use, and {}", format_bytes(in_use),
               also_in_use ? "will be freed when its process ends" : "stays kept; --all frees that too");
}

}  // namespace

void execute(const WeightsOptions& options) {
  std::vector<node::KeptSlice> slices = node::list_kept_slices();
  if (!options.model_path.empty()) {
    // Any shard stands for the model.
    const auto shard = gguf::ShardName::parse(options.model_path);
    const std::string name = engine::kept_name_of(shard ? shard->sibling(1) : options.model_path);
    std::erase_if(slices, [&](const node::KeptSlice& slice) { return slice.label.model != name; });
  }
  std::ranges::sort(slices, {}, [](const node::KeptSlice& slice) {
    return std::tie(slice.label.model, slice.label.ranks, slice.label.rank);
  });
  if (options.frees) return free_slices(slices, options.frees_all);
  if (options.frees_all) throw Error("--all is only for freeing; run numoe weights free --all");
  print_slices(slices);
}

}  // namespace numoe::launch
