#pragma once

#include <cstring>

namespace numoe::kernels {

template <typename Number>
Number load_unaligned(const void* at) {
  Number number;
  std::memcpy(&number, at, sizeof(number));
  return number;
}

template <typename Number>
void store_unaligned(void* at, Number number) {
  std::memcpy(at, &number, sizeof(number));
}

}  // namespace numoe::kernels
