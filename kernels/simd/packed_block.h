#pragma once

#include "kernels/formats/inputs.h"
#include "kernels/half.h"
#include "kernels/simd/matmul.h"

namespace numoe::kernels::simd {

/// Unpacks one block of a panel (see formats/quant_layout.h) into vectors, each for one *part* of the rows.
/// What concerns a pair of sub-blocks has a 16-bit number for each of the two, in a row's 32-bit lane.
template <typename Isa, typename Type>
class PackedBlock {
 public:
  using Ints = typename Isa::Ints;
  using Shorts = typename Isa::Shorts;
  using Floats = typename Isa::Floats;

  static constexpr const QuantLayout& kLayout = Type::kLayout;

  /// The block is the one that holds weight `index`.
  PackedBlock(const std::byte* panel, size_t index)
      : panel_(panel), block_(panel + kLayout.block_at(index)) {}

  void start_block() const { prefetch_after<kLayout.group_at(0)>(block_); }
  void start_group(size_t group) const {
    prefetch_after<kLayout.bits * kWordBytes>(block_ + kLayout.group_at(group));
  }

  /// The unsigned values of a quad's codes.
  template <size_t Quad>
  [[nodiscard]] Ints values(size_t group, size_t part) const {
    const std::byte* words = block_ + kLayout.group_at(group) + part * sizeof(Ints);
    const Ints codes =
        unpack_quad<kLayout.bits, Quad>([&](size_t word) { return Isa::load(words + word * kWordBytes); });
    if constexpr (kLayout.table.empty()) return codes;
    // A look-up has 16 entries, and gives 0 for a negative index. So each further one mends the last.
    Ints values{};
    unrolled<kLookUps>([&](size_t index) {
      const auto shifted = reinterpret_cast<typename Isa::Bytes>(codes) - static_cast<int8_t>(16 * index);
      values ^= Isa::look_up(kTables[index].data(), reinterpret_cast<Ints>(shifted));
    });
    return values;
  }

  [[nodiscard]] Shorts multipliers(size_t pair, size_t part) const { return split(pair, part)[0]; }
  [[nodiscard]] Shorts minimums(size_t pair, size_t part) const { return split(pair, part)[1]; }
  /// What turns an unsigned value into the real one.
  [[nodiscard]] Shorts offsets(size_t pair, size_t part) const {
    return split(pair, part)[1] * static_cast<int16_t>(kLayout.selector_step) - static_cast<int16_t>(kZero);
  }
  [[nodiscard]] Shorts corrections(size_t pair, size_t part) const {
    return multipliers(pair, part) * offsets(pair, part);
  }
  /// Of one sub-block, in the form that a Dot takes.
  template <typename Dot, size_t Which>
  [[nodiscard]] Ints multiplier(size_t pair, size_t part) const {
    return Dot::template multiplier<Which>(multipliers(pair, part));
  }

  [[nodiscard]] Floats scales(size_t span, size_t part) const {
    const size_t row = part * Isa::kLanes;
    if constexpr (kLayout.scale == ScaleType::kRowF32)
      return Isa::floats(reinterpret_cast<const float*>(panel_) + row);
    if constexpr (kLayout.scale == ScaleType::kBf16)
      return Isa::floats(reinterpret_cast<const Bf16*>(block_) + row);
    const Floats stored = kLayout.scale == ScaleType::kF16
                              ? Isa::floats(reinterpret_cast<const F16*>(block_) + row)
                              : Isa::floats_of_high_f16(block_ + span * kPanelRows + row);
    return kLayout.scale_factor == 1 ? stored : stored * kLayout.scale_factor;
  }
  [[nodiscard]] Floats minimum_scales(size_t part) const {
    return Isa::floats(reinterpret_cast<const F16*>(block_ + kLayout.minimums_at()) + part * Isa::kLanes);
  }

 private:
  static constexpr int kZero = kLayout.zero();
  static constexpr size_t kLookUps = ceil_div(kLayout.table.size(), 16);
  static constexpr auto kTables = [] {
    std::array<std::array<uint8_t, 16>, kLookUps> tables{};
    for (size_t code = 0; code < kLayout.table.size(); ++code) {
      const int earlier = code < 16 ? 0 : kLayout.unsigned_value(code - 16);
      tables[code / 16][code % 16] = static_cast<uint8_t>(kLayout.unsigned_value(code) ^ earlier);
    }
    return tables;
  }();

  [[nodiscard]] std::array<Shorts, 2> split(size_t pair, size_t part) const {
    const std::byte* bytes = block_ + kLayout.pair_at(pair) + part * 2 * Isa::kLanes;
    return split_multipliers<kLayout.multipliers>(Isa::widen_bytes(bytes),
                                                  Isa::widen_bytes(bytes + 2 * kPanelRows));
  }

  const std::byte* panel_;
  const std::byte* block_;
};

}  // namespace numoe::kernels::simd
