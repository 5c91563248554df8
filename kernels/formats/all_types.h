#pragma once

#include <tuple>

#include "kernels/formats/float_panel.h"
#include "kernels/formats/types/codebooks.h"
#include "kernels/formats/types/linear.h"
#include "kernels/formats/types/tables.h"

namespace numoe::kernels {
namespace types {

/// A type that is listed here gets its packer, and its kernels in every instruction set.
using All = std::tuple<float, F16, Bf16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q6_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K,
                       IQ4_NL, IQ4_XS, MXFP4, NVFP4, IQ2_K, IQ3_K, IQ4_K, IQ5_K, IQ6_K, IQ2_KS, IQ3_KS,
                       IQ4_KS, IQ4_KSS, IQ5_KS, IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, IQ2_KL>;

}  // namespace types

inline constexpr size_t kTypeCount = std::tuple_size_v<types::All>;

template <typename Type>
concept Quantised = requires {
  Type::kLayout;
};

/// An array of `make.operator()<Type>()` for each type.
template <typename Make>
constexpr auto for_all_types(const Make& make) {
  return [&]<typename... Types>(std::tuple<Types...>*) {
    return std::array{make.template operator()<Types>()...};
  }(static_cast<types::All*>(nullptr));
}

}  // namespace numoe::kernels
