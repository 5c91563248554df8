#pragma once

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "backend/backend.h"
#include "backend/stream_balance.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/units.h"

namespace numoe::backend {

/// Says why a model cannot run on the GPU, though it may on the CPUs.
class Unusable : public Error {
  using Error::Error;
};

/// The usual state of a host that nobody meant to have a GPU.
class NoCard : public Unusable {
  using Unusable::Unusable;
};

/// A card's peaks, for each second.
struct CardSpeeds {
  static constexpr double kUsualLinkBytes = 25e9;  ///< PCIe 4.

  double bytes;
  double cycles;  ///< Of all multiprocessors together.
  double link_bytes = kUsualLinkBytes;
};

struct Card {
  std::string name;
  uint64_t free_bytes;
  CardSpeeds speeds;
};

/// Throws Unusable if there are none. They have the numbers from 0 on, as in "CUDA0".
size_t count_cards();
/// The memory of each, without starting CUDA on any. Empty if `count_cards` would throw.
std::vector<uint64_t> list_card_bytes();
/// Throws Unusable if we cannot use it.
Card find_card(size_t number);

struct DeviceSizes {
  size_t model_bytes;  ///< Weights, caches and activations.
  size_t step_tokens;
  size_t pages;
  size_t largest_input_bytes;  ///< Of a product, as floats.

  /// Holds rounded inputs during a product, and partial results during attention.
  [[nodiscard]] size_t work_bytes() const { return std::max<size_t>(128 * kMiB, largest_input_bytes / 2); }
  [[nodiscard]] size_t table_bytes() const {
    return step_tokens * (sizeof(Batch::Token) + sizeof(Batch::Run)) + pages * sizeof(uint32_t);
  }
  [[nodiscard]] size_t total_bytes() const { return model_bytes + work_bytes() + table_bytes(); }
};

/// A back end with memory of its own, which computes while the caller goes on. It reaches the host's memory
/// only where that is pinned. One thread drives it.
///
/// If the device fails, a method throws an exception that is no Error, since the job cannot go on.
class Accelerator : public Backend {
 public:
  static constexpr size_t kStreamBuffers = 2;

  /// Up to here, a step's tokens seldom share an expert, so there is no need to sort them by their choices.
  static constexpr size_t kMostUnsortedTokens = 16;

  virtual void apply_experts(const RoutedFfn& ffn) = 0;

  /// `model_bytes` of the GPU's memory, holding anything. The model of a card has none.
  [[nodiscard]] virtual std::span<std::byte> memory() const = 0;
  /// See Memory::copy. It is done at once, so the GPU must be idle.
  virtual void copy_now(const RowCopy& rows) const = 0;
  /// Lets all GPUs reach some of the host's memory, from the start of a page on, until this one is closed.
  /// Returns whether it could.
  [[nodiscard]] virtual bool pin(std::span<const std::byte> bytes) = 0;

  /// Fills a buffer from pinned memory, beside other work, once the buffer's last use is over. What `use`
  /// gives waits for that.
  virtual void stream(size_t buffer, std::span<const RowCopy> pieces, FunctionRef<void()> use) = 0;
  /// Returns when the buffer's last pieces have left the host.
  virtual void wait_for_stream(size_t buffer) = 0;
  /// Copies from pinned memory to where no work in progress reads, and lets nothing wait for it. The `ticket`
  /// is any number that no unfinished upload has.
  virtual void start_upload(size_t ticket, std::span<const RowCopy> pieces) = 0;
  virtual bool has_arrived(size_t ticket) = 0;
  /// In bytes per second, from some pinned memory.
  virtual double measure_stream(std::span<const std::byte> from) = 0;

  StreamBalance balance;
};

/// Throws an Error if there is no card, or if it lacks the memory.
std::unique_ptr<Accelerator> open_gpu(size_t number, const DeviceSizes& sizes);

/// Deals out a GPU's memory. Without a device it only counts, to tell beforehand what a model needs.
class DeviceMemory final : public Memory {
 public:
  explicit DeviceMemory(Accelerator* device = nullptr) : device_(device) {}

  [[nodiscard]] Accelerator* device() const { return device_; }
  [[nodiscard]] size_t allocated_bytes() const { return used_; }

  [[nodiscard]] bool is_addressable() const override { return false; }
  void copy(const RowCopy& rows) const override {
    if (device_ != nullptr) device_->copy_now(rows);
  }

 private:
  static constexpr size_t kAlignment = 256;

  void* allocate_bytes(size_t bytes) override {
    const size_t first = std::exchange(used_, used_ + round_up(bytes, kAlignment));
    // Never used, but distinct and not null.
    if (device_ == nullptr || device_->memory().empty()) return reinterpret_cast<std::byte*>(this) + first;
    if (used_ > device_->memory().size()) throw std::logic_error("a model outgrew its GPU memory");
    return device_->memory().data() + first;
  }

  Accelerator* device_;
  size_t used_ = 0;
};

}  // namespace numoe::backend
