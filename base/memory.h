#pragma once

#include <cstddef>
#include <span>

namespace numoe {

/// Some rows of bytes to copy.
struct RowCopy {
  std::byte* to;
  const std::byte* from;
  size_t bytes;  ///< Of each row.
  size_t rows = 1;
  size_t to_stride = bytes;
  size_t from_stride = bytes;
};

/// Hands out memory that lasts as long as it does: a rank's own, or a GPU's.
class Memory {
 public:
  virtual ~Memory() = default;

  template <typename Element>
  std::span<Element> allocate(size_t count) {
    return {static_cast<Element*>(allocate_bytes(count * sizeof(Element))), count};
  }

  /// If not, the CPUs reach it only through `copy`.
  [[nodiscard]] virtual bool is_addressable() const = 0;
  /// Into or out of this memory. Any thread may call it.
  virtual void copy(const RowCopy& rows) const = 0;

 private:
  virtual void* allocate_bytes(size_t bytes) = 0;
};

}  // namespace numoe
