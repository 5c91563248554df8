#pragma once

namespace numoe::kernels {

enum class Activation { kExp, kSigmoid, kTanh, kSilu, kGelu };

/// Calls `use` with the activation as a function of a float or of a vector of them, so that all instruction
/// sets round alike. `exp` is the set's own exponential.
template <typename Exp, typename Use>
constexpr void with_activation(Activation activation, const Exp& exp, const Use& use) {
  // GELU's usual tanh form, written as x · σ(2√(2/π) · (x + 0.044715 x³)).
  constexpr float kGeluLinear = 1.5957691216F;
  constexpr float kGeluCubic = kGeluLinear * 0.044715F;
  switch (activation) {
    case Activation::kExp:
      return use([&](auto x) { return exp(x); });
    case Activation::kSigmoid:
      return use([&](auto x) { return 1.0F / (1.0F + exp(-x)); });
    case Activation::kTanh:
      return use([&](auto x) { return 2.0F / (1.0F + exp(-2.0F * x)) - 1.0F; });
    case Activation::kSilu:
      return use([&](auto x) { return x / (1.0F + exp(-x)); });
    case Activation::kGelu:
      return use([&](auto x) { return x / (1.0F + exp(-x * (kGeluLinear + kGeluCubic * x * x))); });
  }
}

}  // namespace numoe::kernels
