#pragma once

#include "kernels/formats/inputs.h"
#include "kernels/half.h"
#include "kernels/simd/matmul.h"
#include "kernels/unaligned.h"

namespace numoe::kernels::simd {

using ShuffleTable = std::array<uint8_t, 16>;

/// A shuffle looks up 16 entries, and gives 0 for a negative index. So each further table mends the last.
template <size_t Entries, typename EntryOf>
constexpr auto shuffle_tables(const EntryOf& entry_of) {
  std::array<ShuffleTable, ceil_div(Entries, 16)> tables{};
  for (size_t index = 0; index != Entries; ++index)
    tables[index / 16][index % 16] =
        static_cast<uint8_t>(entry_of(index) ^ (index < 16 ? 0 : entry_of(index - 16)));
  return tables;
}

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
  PackedBlock(const std::byte* panel, size_t index) : panel_(panel), block_(panel + kLayout.block_at(index)) {
    if constexpr (kJoinsIndices) join_indices();
  }

  void start_block() const { prefetch_after<kLayout.group_at(0)>(block_); }
  [[gnu::always_inline]] void start_group(size_t group) const {
    prefetch_after<kLayout.group_at(1) - kLayout.group_at(0)>(block_ + kLayout.group_at(group));
    unrolled<kParts<Isa>>([&](size_t part) { open_group(group, part); });
  }

  /// It or `start_group` must come before a group's `values`.
  [[gnu::always_inline]] void open_group(size_t group, size_t part) const {
    if constexpr (!kBook.pairs.empty()) {
      look_up_pairs(group, part);
    } else if constexpr (kLayout.has_codebook()) {
      Ints* octets = &octets_[part * kGroupOctets];
      const Ints signs =
          kBook.has_signs ? Isa::load(word_at(kBook.first_word_of(group) + kBook.index_words, part)) : Ints{};
      unrolled<kGroupOctets>([&](size_t octet) {
        octets[octet] = Codebook::signs_of(octet, signs);
        unrolled<kBook.index_words>(
            [&](size_t half) { octets[octet] |= entries(group, half, octet, part) << 4 * half; });
      });
    }
  }

  /// The unsigned values of a quad's codes.
  template <size_t Quad>
  [[nodiscard, gnu::always_inline]] Ints values(size_t group, size_t part) const {
    const std::byte* words = block_ + kLayout.group_at(group) + part * sizeof(Ints);
    const Ints codes = unpack_quad<kLayout.bits, Quad>([&](size_t word) {
      if constexpr (kLayout.has_codebook())
        return octets_[part * kGroupOctets + word];
      else
        return Isa::load(words + word * kWordBytes);
    });
    if constexpr (kLayout.table.empty()) return codes;
    return look_up(kValues, codes);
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
    if constexpr (kLayout.scale == ScaleType::kPowerOfTwo) {
      const Ints exponents = Isa::widen(reinterpret_cast<const int8_t*>(block_) + row);
      return reinterpret_cast<Floats>(
          power_of_two_bits(reinterpret_cast<typename Isa::SignedInts>(exponents)));
    }
    const Floats stored = kLayout.scale == ScaleType::kF16
                              ? Isa::floats(reinterpret_cast<const F16*>(block_) + row)
                              : Isa::floats_of_high_f16(block_ + span * kPanelRows + row);
    return kLayout.scale_factor == 1 ? stored : stored * kLayout.scale_factor;
  }
  [[nodiscard]] Floats minimum_scales(size_t part) const {
    return Isa::floats(reinterpret_cast<const F16*>(block_ + kLayout.minimums_at()) + part * Isa::kLanes);
  }

 private:
  static constexpr const Codebook& kBook = kLayout.codebook;
  static constexpr size_t kIndexWords = kLongSpan / kGroupCodes * kBook.index_words;
  static constexpr int kZero = kLayout.zero();
  static constexpr bool kJoinsIndices = kBook.high_bits != 0 && kBook.pairs.empty();
  static constexpr auto kValues =
      shuffle_tables<kLayout.table.size()>([](size_t code) { return kLayout.unsigned_value(code); });
  static constexpr auto kPairs =
      shuffle_tables<kBook.pairs.size()>([](size_t pair) { return kBook.pairs[pair]; });

  template <size_t Count>
  static Ints look_up(const std::array<ShuffleTable, Count>& tables, Ints indices) {
    Ints values{};
    unrolled<Count>([&](size_t table) {
      const auto shifted = reinterpret_cast<typename Isa::Bytes>(indices) - static_cast<int8_t>(16 * table);
      values ^= Isa::look_up(tables[table].data(), reinterpret_cast<Ints>(shifted));
    });
    return values;
  }

  [[nodiscard]] std::array<Shorts, 2> split(size_t pair, size_t part) const {
    const std::byte* bytes = block_ + kLayout.pair_at(pair) + part * 2 * Isa::kLanes;
    return split_multipliers<kLayout.multipliers>(pair, Isa::widen_bytes(bytes),
                                                  Isa::widen_bytes(bytes + 2 * kPanelRows));
  }

  [[nodiscard]] const std::byte* word_at(size_t word, size_t part) const {
    return block_ + kLayout.words_at() + word * kWordBytes + part * sizeof(Ints);
  }

  static size_t place_of_indices(size_t group, size_t half, size_t part) {
    return 2 * ((group * kBook.index_words + half) * kParts<Isa> + part);
  }

  /// Puts the high bits of the whole block's indices beside their low ones. Loading an index is cheaper than
  /// taking it out of a vector, if it was not stored just before.
  void join_indices() {
    constexpr uint32_t kHighMask = 0x01000100U * ((1U << kBook.high_bits) - 1);
    unrolled<kIndexWords>([&](size_t word) {
      const size_t group = word / kBook.index_words;
      const size_t half = word % kBook.index_words;
      const Codebook::HighBits place = kBook.high_bits_of(group, half);
      unrolled<kParts<Isa>>([&](size_t part) {
        const Ints low = Isa::load(word_at(kBook.first_word_of(group) + half, part));
        const Ints high = Isa::load(word_at(place.word, part)) >> place.shift;
        Ints* even_and_odd = &indices_[place_of_indices(group, half, part)];
        even_and_odd[0] = (low & 0x00FF00FFU) | (high << 8 & kHighMask);
        even_and_odd[1] = (low >> 8 & 0x00FF00FFU) | (high & kHighMask);
      });
    });
  }

  /// Fills the octets of a codebook of pairs. Looked up, a vector has one pair for each octet, and three
  /// rounds of swaps sort them by octet.
  void look_up_pairs(size_t group, size_t part) const {
    Ints* octets = &octets_[part * kGroupOctets];
    Ints pairs[kGroupOctets];
    unrolled<2>([&](size_t half) {
      const Codebook::HighBits place = kBook.high_bits_of(group, half);
      const Ints low = Isa::load(word_at(kBook.first_word_of(group) + half, part));
      const Ints high = Isa::load(word_at(place.word, part)) >> place.shift;
      unrolled<2>([&](size_t pair) {
        pairs[2 * pair + half] =
            look_up(kPairs, (low >> 4 * pair & 0x0F0F0F0FU) | (high << (4 - pair) & 0x10101010U));
      });
    });
    const auto swap_bits = [](Ints& first, Ints& second, uint32_t distance, uint32_t mask) {
      const Ints difference = (first >> distance ^ second) & mask;
      first ^= difference << distance;
      second ^= difference;
    };
    unrolled<2>([&](size_t pair) {
      swap_bits(pairs[2 * pair], pairs[2 * pair + 1], 4, 0x0F0F0F0FU);
      swap_bits(pairs[2 * pair], pairs[2 * pair + 1], 8, 0x00FF00FFU);
    });
    unrolled<2>([&](size_t i) { swap_bits(pairs[i], pairs[i + 2], 16, 0xFFFFU); });
    unrolled<kGroupOctets>([&](size_t octet) { octets[octet] = pairs[octet]; });
  }

  [[nodiscard]] Ints entries(size_t group, size_t half, size_t octet, size_t part) const {
    using Index = std::conditional_t<kBook.high_bits != 0, uint16_t, uint8_t>;
    const std::byte* first = word_at(kBook.first_word_of(group) + half, part) + octet;
    if constexpr (kBook.high_bits != 0)
      first = reinterpret_cast<const std::byte*>(&indices_[place_of_indices(group, half, part) + octet % 2]) +
              octet / 2 * 2;
    return Isa::gather(kBook.entries, [&](size_t lane) { return load_unaligned<Index>(first + 4 * lane); });
  }

  const std::byte* panel_;
  const std::byte* block_;
  std::array<Ints, kJoinsIndices ? 2 * kIndexWords * kParts<Isa> : 0> indices_;
  /// Of the open group.
  mutable std::array<Ints, kLayout.has_codebook() ? kParts<Isa> * kGroupOctets : 0> octets_;
};

}  // namespace numoe::kernels::simd
