#pragma once

// Each function here takes a float or a vector of them, so that all instruction sets and the GPU round alike.
// `exp` is the caller's own exponential. NaN stays NaN.

#include <compare>
#include <limits>

namespace numoe::kernels {

enum class Activation { kExp, kSigmoid, kTanh, kSilu, kSoftplus };

/// A gated linear unit: what becomes of an output g of a gate matrix, and the output u of an up matrix.
struct Glu {
  enum class Kind {
    kSwiGlu,  ///< silu(g) · u, of g and u clamped to the limits. g has no lower one.
    kGeGlu,   ///< gelu(g) · u.
    kGptOss,  ///< g · σ(1.702 g) · (u + 1), clamped likewise.
    kSitu,    ///< g · σ(g) · u, with the first g and u bent towards the limits by a tanh.
  };

  Kind kind = Kind::kSwiGlu;
  float gate_limit = std::numeric_limits<float>::infinity();
  float up_limit = gate_limit;

  auto operator<=>(const Glu&) const = default;  // NOLINT(modernize-use-nullptr): it sees one in any <=>
};

template <typename Exp, typename Value>
constexpr Value tanh_of(const Exp& exp, Value x) {
  return 2.0F / (1.0F + exp(-2.0F * x)) - 1.0F;
}

/// max(x, 0) + ln(1 + t), with t = e^-|x|. The logarithm is 2 atanh(t / (2 + t)), as a series.
template <typename Exp, typename Value>
constexpr Value softplus_of(const Exp& exp, Value x) {
  const Value positive = x > 0.0F ? x : Value{};
  const Value t = exp(x > 0.0F ? -x : x);
  const Value ratio = t / (2.0F + t);
  Value series{};
  for (int odd = 13; odd >= 1; odd -= 2) series = series * (ratio * ratio) + 2.0F / static_cast<float>(odd);
  return positive + ratio * series;
}

/// Calls `use` with the activation as a function.
template <typename Exp, typename Use>
constexpr void with_activation(Activation activation, const Exp& exp, const Use& use) {
  switch (activation) {
    case Activation::kExp:
      return use([&](auto x) { return exp(x); });
    case Activation::kSigmoid:
      return use([&](auto x) { return 1.0F / (1.0F + exp(-x)); });
    case Activation::kTanh:
      return use([&](auto x) { return tanh_of(exp, x); });
    case Activation::kSilu:
      return use([&](auto x) { return x / (1.0F + exp(-x)); });
    case Activation::kSoftplus:
      return use([&](auto x) { return softplus_of(exp, x); });
  }
}

/// Calls `use` with the GLU as a function of g and u.
template <typename Exp, typename Use>
constexpr void with_glu(Glu glu, const Exp& exp, const Use& use) {
  // GELU's usual tanh form, written as x · σ(2√(2/π) · (x + 0.044715 x³)).
  constexpr float kGeluLinear = 1.5957691216F;
  constexpr float kGeluCubic = kGeluLinear * 0.044715F;
  const auto at_most = [](auto x, float limit) { return x > limit ? decltype(x){} + limit : x; };
  const auto clamped = [&](auto u) { return -at_most(-at_most(u, glu.up_limit), glu.up_limit); };
  const auto bent = [&](auto x, float limit) { return limit * tanh_of(exp, x * (1 / limit)); };
  switch (glu.kind) {
    case Glu::Kind::kSwiGlu:
      return use([&](auto g, auto u) {
        g = at_most(g, glu.gate_limit);
        return g / (1.0F + exp(-g)) * clamped(u);
      });
    case Glu::Kind::kGeGlu:
      return use(
          [&](auto g, auto u) { return g / (1.0F + exp(-g * (kGeluLinear + kGeluCubic * g * g))) * u; });
    case Glu::Kind::kGptOss:
      return use([&](auto g, auto u) {
        g = at_most(g, glu.gate_limit);
        return g / (1.0F + exp(-1.702F * g)) * (clamped(u) + 1.0F);
      });
    case Glu::Kind::kSitu:
      return use(
          [&](auto g, auto u) { return bent(g, glu.gate_limit) / (1.0F + exp(-g)) * bent(u, glu.up_limit); });
  }
}

}  // namespace numoe::kernels
