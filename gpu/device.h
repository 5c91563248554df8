#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/memory.h"
#include "base/units.h"
#include "gpu/operations.h"

namespace numoe::gpu {

/// Says why a model cannot run on the GPU, though it may on the CPUs.
class Unusable : public Error {
  using Error::Error;
};

struct Card {
  std::string name;
  uint64_t free_bytes;
};

/// The GPU that `open` takes. Throws Unusable if there is none that we can use.
Card find_card();

struct DeviceSizes {
  size_t model_bytes;  ///< Weights, caches and activations.
  size_t step_tokens;
  size_t pages;
  size_t largest_input_bytes;  ///< Of a product, as floats.

  /// Holds rounded inputs during a product, and partial results during attention.
  [[nodiscard]] size_t work_bytes() const { return std::max<size_t>(128 * kMiB, largest_input_bytes / 2); }
  [[nodiscard]] size_t table_bytes() const { return (4 * step_tokens + pages) * sizeof(uint32_t); }
  [[nodiscard]] size_t total_bytes() const { return model_bytes + work_bytes() + table_bytes(); }
};

/// A GPU, which computes what it is given in order, while the caller goes on. Pinned memory that it was given
/// must be left alone until a wait. One thread drives it.
///
/// If the GPU fails, a method throws an exception that is no Error, since the job cannot go on.
class Device {
 public:
  static constexpr size_t kStreamBuffers = 2;

  virtual ~Device() = default;

  /// `model_bytes` of the GPU's memory, holding anything.
  [[nodiscard]] virtual std::span<std::byte> memory() const = 0;
  /// See Memory::copy. It is done at once, so the GPU must be idle.
  virtual void copy(const RowCopy& rows) const = 0;
  /// Lets the GPU reach some of the host's memory, from the start of a page on, until the device is closed.
  /// Returns whether it could.
  [[nodiscard]] virtual bool pin(std::span<const std::byte> bytes) = 0;

  /// Says where the step's tokens are in the caches. The GPU must be idle.
  virtual void begin_step(std::span<const Run> runs) = 0;
  virtual void upload(void* to, std::span<const std::byte> from) = 0;

  /// Products that were added run as one job, in any order.
  virtual void add(const Product& product) = 0;
  virtual void multiply() = 0;
  virtual void attend(const Attention& attention) = 0;
  // A series of these with the same `tokens` runs token by token, so none may read another token's results.
  virtual void apply(const HeadTransform& transform, size_t tokens) = 0;
  virtual void apply(const Addition& addition, size_t tokens) = 0;
  virtual void apply(const WeightedSum& sum, size_t tokens) = 0;

  /// Returns when all that was given so far is done. What `meanwhile` gives keeps the GPU busy after that.
  virtual void wait(FunctionRef<void()> meanwhile) = 0;
  void wait() {
    wait([] {});
  }

  /// Fills a buffer from pinned memory, beside other work, once the buffer's last use is over. What `use`
  /// gives waits for that.
  virtual void stream(size_t buffer, std::span<const RowCopy> pieces, FunctionRef<void()> use) = 0;
  /// Returns when the buffer's last pieces have left the host.
  virtual void wait_for_stream(size_t buffer) = 0;
  /// In bytes per second, from some pinned memory.
  virtual double measure_stream(std::span<const std::byte> from) = 0;
};

/// Throws an Error if there is no card, or if it lacks the memory.
std::unique_ptr<Device> open(const DeviceSizes& sizes);

}  // namespace numoe::gpu
