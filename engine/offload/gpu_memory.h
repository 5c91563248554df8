#pragma once

#include <stdexcept>
#include <utility>

#include "gpu/device.h"

namespace numoe::engine {

/// Deals out a GPU's memory. Without a device it only counts, to tell beforehand what a model needs.
class GpuMemory final : public Memory {
 public:
  explicit GpuMemory(gpu::Device* device = nullptr) : device_(device) {}

  [[nodiscard]] size_t allocated_bytes() const { return used_; }

  [[nodiscard]] bool is_addressable() const override { return false; }
  void copy(const RowCopy& rows) const override {
    if (device_ != nullptr) device_->copy(rows);
  }

 private:
  static constexpr size_t kAlignment = 256;

  void* allocate_bytes(size_t bytes) override {
    const size_t first = std::exchange(used_, used_ + round_up(bytes, kAlignment));
    if (device_ == nullptr) return this;  // Never used, but not null.
    if (used_ > device_->memory().size()) throw std::logic_error("a model outgrew its GPU memory");
    return device_->memory().data() + first;
  }

  gpu::Device* device_;
  size_t used_ = 0;
};

}  // namespace numoe::engine
