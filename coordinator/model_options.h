#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace numoe::coordinator {

inline constexpr uint32_t kMostPositions = 1 << 24;
inline constexpr uint32_t kEveryToken = UINT32_MAX;

using LogitsWatcher = std::function<void(std::span<const float>)>;

enum class AttentionSplit { kAuto, kSharded, kCoordinator };
enum class ExpertSplit { kAuto, kSliced, kWhole };
enum class SplitMode { kAuto, kGraph, kLayer, kNone };  // kNone is kGraph, with only the main card.
enum class CacheType { kF16, kQ8, kBf16, kF32 };        // As control::CacheTypeId.
enum class RopeScaling { kAsInFile, kNone, kLinear, kYarn };
enum class Speculation { kAuto, kMtp, kDraft, kNgram, kNone };
enum class Streaming { kAuto, kAlways, kNever };
enum class ExpertCaching { kAuto, kAlways, kNever };
enum class TensorPlace { kAny, kCpu, kGpu };

/// A number that is 0 stays as the model's file has it.
struct RopeOptions {
  RopeScaling scaling = RopeScaling::kAsInFile;
  double scale = 0;
  double frequency_scale = 0;  ///< Another way to give the scale, as its inverse.
  double base = 0;
  uint32_t original_context = 0;
  double beta_fast = 0;
  double beta_slow = 0;
  double attention_factor = 0;

  [[nodiscard]] double factor() const { return frequency_scale != 0 ? 1 / frequency_scale : scale; }
};

struct TensorOverride {
  std::string pattern;  ///< A regular expression for the names of tensors.
  TensorPlace device;
  std::string text = pattern;  ///< What messages call it.
  uint32_t card = 0;           ///< Its number, if the device is a GPU.

  bool operator==(const TensorOverride&) const = default;
};

struct GpuOptions {
  static constexpr int32_t kAutoLayers = -2;

  int32_t layers =
      kAutoLayers;  ///< -1 is all, and 0 uses no card. By default, as many as fit on any that there is.
  bool all_experts_on_cpus = false;
  int32_t expert_layers_on_cpus = -1;  ///< -1 leaves it open.
  std::vector<TensorOverride> overrides = {};
  uint64_t most_mebibytes = 0;  ///< Of each card.
  Streaming streaming = Streaming::kAuto;
  ExpertCaching caching = ExpertCaching::kAuto;
  std::optional<std::vector<uint32_t>> cards = {};  ///< Their numbers. By default, all that are usable.
  uint32_t main_card = 0;                           ///< An index into those, for SplitMode::kNone.
  std::vector<double> proportions =
      {};  ///< Each card's share of the layers. By default, that of the free memory.

  bool operator==(const GpuOptions&) const = default;
};

struct SpeculationOptions {
  Speculation type = Speculation::kAuto;
  std::string draft_path = {};
  size_t most_tokens = 16;  ///< Of a draft.
  float least_confidence = 0;
  bool autotunes = true;         ///< Else drafts are as long as the two numbers above allow.
  LogitsWatcher on_logits = {};  ///< Sees the logits behind each guess of a drafter that is a network.

  [[nodiscard]] bool is_automatic() const { return type == Speculation::kAuto && draft_path.empty(); }
};

/// A network to emulate between hosts. Times are in seconds, and a rate of 0 is no limit.
struct LinkOptions {
  double latency = 0;
  double jitter = 0;
  double bytes_per_second = 0;
};

/// How a model is split and run. Only the cache types, RoPE, the kernels and the layers on a GPU change a
/// result.
struct ModelOptions {
  size_t context = 0;  ///< The KV cache's tokens, for all slots together; 0 is the model's, if that fits.
  size_t least_context = 0;  ///< Unless 0, a lack of memory may shorten the context down to this.
  uint32_t slots = 1;        ///< Requests that run at once.
  /// The tokens of a step that may get logits, beside one for each slot. Drafts take as many by default.
  uint32_t scored_tokens = 48;
  bool caches_prompts = true;
  int64_t cache_mebibytes = -1;  ///< For earlier prompts; -1 follows the free memory.
  uint32_t threads = 0;          ///< On each host; 0 is one for each core.
  uint32_t step_tokens = 0;      ///< llama.cpp's ubatch; 0 suits the hardware.
  uint32_t batch_tokens = UINT32_MAX;
  AttentionSplit attention = AttentionSplit::kAuto;
  ExpertSplit experts = ExpertSplit::kAuto;
  SplitMode split_mode = SplitMode::kAuto;
  std::vector<double> proportions = {};  ///< Each rank's share of the weights.
  std::vector<unsigned> numa_nodes = {};
  uint32_t ranks_per_host = 0;  ///< Unless 0, runs of this many ranks count as separate hosts.
  std::optional<LinkOptions> link = {};
  std::string probe_name = {};  ///< Unless empty, the planner goes by `probe_json`, from `numoe probe`.
  std::string probe_json = {};
  bool locks_weights = false;
  bool keeps_weights = false;  ///< In memory after the process has ended, for the next load.
  std::string kernels = {};    ///< An instruction set; empty is the best that all ranks have.
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  RopeOptions rope = {};
  GpuOptions gpu = {};
  SpeculationOptions speculation = {};
};

}  // namespace numoe::coordinator
