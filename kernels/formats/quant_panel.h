#pragma once

// Writes and reads the panels of quant_layout.h.

#include "kernels/formats/stored.h"

namespace numoe::kernels {

struct SubBlock {
  int k;
  int extra;  ///< t or u.
};

/// One row of one block of a panel.
template <typename Type>
class PackedRow {
 public:
  static constexpr const QuantLayout& kLayout = Type::kLayout;

  /// The block is the one that holds weight `index`.
  PackedRow(const std::byte* panel, size_t row, size_t index)
      : panel_(panel), block_(panel + kLayout.block_at(index)), row_(row) {}

  [[nodiscard]] float scale(size_t span) const {
    if constexpr (kLayout.scale == ScaleType::kRowF32) return load_unaligned<float>(panel_ + 4 * row_);
    if constexpr (kLayout.scale == ScaleType::kPowerOfTwo)
      return std::bit_cast<float>(power_of_two_bits<int32_t>(load_unaligned<int8_t>(block_ + row_)));
    F16 half = load_unaligned<F16>(block_ + 2 * row_);
    if constexpr (kLayout.scale == ScaleType::kHighF16)
      half.bits = static_cast<uint16_t>(load_unaligned<uint8_t>(block_ + span * kPanelRows + row_) << 7);
    return to_float(half) * kLayout.scale_factor;
  }

  [[nodiscard]] float minimum() const {
    return to_float(load_unaligned<F16>(block_ + kLayout.minimums_at() + 2 * row_));
  }

  [[nodiscard]] SubBlock sub_block(size_t index) const {
    if constexpr (kLayout.multipliers == Multipliers::kNone) return {1, kLayout.has_minimum ? 1 : 0};
    const std::byte* at = block_ + kLayout.pair_at(index / 2) + 2 * row_ + index % 2;
    const auto [k, extra] = split_multipliers<kLayout.multipliers, int>(
        index / 2, load_unaligned<int8_t>(at), load_unaligned<int8_t>(at + 2 * kPanelRows));
    return {k, extra};
  }

  /// Each weight's value of its code + selector_step · t.
  [[nodiscard]] std::array<int16_t, kLayout.block_codes()> values() const {
    static constexpr auto kValues = [] {
      std::array<int, size_t{1} << kLayout.bits> values{};
      for (size_t code = 0; code < values.size(); ++code)
        values[code] = kLayout.unsigned_value(code) - kLayout.zero();
      return values;
    }();
    std::array<int16_t, kLayout.block_codes()> values;
    for (size_t first = 0; first < values.size(); first += kGroupCodes) {
      const auto codes = std::bit_cast<std::array<uint8_t, kGroupCodes>>(
          unpack_group<kLayout.bits>(words_of(first / kGroupCodes)));
      for (size_t i = 0; i < kGroupCodes; ++i) {
        const int selector =
            kLayout.selector_step == 0 ? 0 : sub_block((first + i) / kLayout.sub_block).extra;
        values[first + i] = static_cast<int16_t>(kValues[codes[i]] + kLayout.selector_step * selector);
      }
    }
    return values;
  }

 private:
  [[nodiscard]] std::array<uint32_t, kLayout.bits> words_of(size_t group) const {
    const auto word = [&](size_t index) {
      return load_unaligned<uint32_t>(block_ + kLayout.words_at() + index * kWordBytes + kQuadCodes * row_);
    };
    if constexpr (kLayout.has_codebook()) {
      return kLayout.codebook.look_up(group, word);
    } else {
      std::array<uint32_t, kLayout.bits> words;
      for (size_t i = 0; i < words.size(); ++i) words[i] = word(group * words.size() + i);
      return words;
    }
  }

  const std::byte* panel_;
  const std::byte* block_;
  size_t row_;
};

/// Stores the low bits of each number.
template <typename Narrow>
void store_four(std::byte* at, Four numbers) {
  using Vector [[gnu::vector_size(kRowsTogether * sizeof(Narrow))]] = Narrow;
  store_unaligned(at, __builtin_convertvector(numbers, Vector));
}

/// The block starts at weight First of the stored one.
template <typename Type, size_t First>
void pack_scales(const Stored& stored, std::byte* block, size_t row) {
  constexpr const QuantLayout& kLayout = Type::kLayout;
  constexpr StoredLayout kStored = Type::kStored;
  if constexpr (kLayout.scale == ScaleType::kHighF16 || kLayout.scale == ScaleType::kPowerOfTwo) {
    for (size_t span = 0; span < kLayout.sub_blocks(); ++span)
      store_four<uint8_t>(block + span * kPanelRows + row, Type::scale(stored, First / kLayout.span + span));
  } else if constexpr (requires { Type::scale(stored, 0); }) {
    store_four<uint16_t>(block + 2 * row, Type::scale(stored, 0));
  } else if constexpr (kLayout.scale != ScaleType::kRowF32) {
    store_four<uint16_t>(block + 2 * row, stored.bits(kStored.scale_at, 0, 16));
  }
  if constexpr (kLayout.has_minimum) {
    constexpr uint32_t kSign = kStored.subtracts_minimum ? 0x8000 : 0;
    store_four<uint16_t>(block + kLayout.minimums_at() + 2 * row,
                         stored.bits(kStored.minimum_at, 0, 16) ^ kSign);
  }
}

template <typename Type>
void pack_multipliers(const Stored& stored, std::byte* block, size_t row) {
  static constexpr const QuantLayout& kLayout = Type::kLayout;
  Four bytes{};
  unrolled<kLayout.sub_blocks() / 2>([&](size_t pair) {
    const StoredSubBlock first = Type::sub_block(stored, 2 * pair);
    const StoredSubBlock second = Type::sub_block(stored, 2 * pair + 1);
    const auto byte_of = [](StoredSubBlock part) {
      return join_multipliers<kLayout.multipliers>(part.k, part.extra) & 0xFFU;
    };
    const Four own = byte_of(first) | byte_of(second) << 8;
    bytes = kLayout.multipliers == Multipliers::kOddNibble && pair % 2 != 0 ? bytes | own << 4 : own;
    std::byte* at = block + kLayout.pair_at(pair) + 2 * row;
    store_four<uint16_t>(at, bytes);
    if constexpr (kLayout.multipliers == Multipliers::kTwoBytes)
      store_four<uint16_t>(at + 2 * kPanelRows, first.extra | second.extra << 8);
  });
}

template <typename Type, size_t First>
void pack_codes(const Stored& stored, std::byte* block, size_t row) {
  static constexpr const QuantLayout& kLayout = Type::kLayout;
  unrolled<kLayout.block_codes() / kGroupCodes>([&](size_t group) {
    Four words[kLayout.bits] = {};
    with_each_index<kGroupQuads>([&](auto quad) {
      pack_quad<quad>(Type::quad(stored, First + group * kGroupCodes + quad * kQuadCodes), words);
    });
    unrolled<kLayout.bits>([&](size_t word) {
      store_unaligned(block + kLayout.group_at(group) + word * kWordBytes + kQuadCodes * row, words[word]);
    });
  });
}

template <typename Type>
void pack_indices(const Stored& stored, std::byte* block, size_t row) {
  static constexpr const Codebook& kBook = Type::kLayout.codebook;
  constexpr size_t kGroups = kLongSpan / kGroupCodes;
  Four words[kBook.first_word_of(kGroups)] = {};
  unrolled<kGroups>([&](size_t group) {
    Four* own = words + kBook.first_word_of(group);
    unrolled<kGroupOctets>([&](size_t octet) {
      const size_t in_block = group * kGroupOctets + octet;
      unrolled<kBook.index_words>([&](size_t half) {
        const Four index = Type::index(stored, in_block * kBook.index_words + half);
        const Codebook::HighBits place = kBook.high_bits_of(group, half);
        own[half] |= (index & 0xFFU) << 8 * octet;
        if constexpr (kBook.high_bits != 0) words[place.word] |= index >> 8 << (8 * octet + place.shift);
      });
      if constexpr (kBook.has_signs) {
        const Four signs = Type::signs(stored, in_block);
        own[kBook.index_words] |= (spread_to_quad<1>(signs) | spread_to_quad<1>(signs >> 4) << 4) << octet;
      }
    });
  });
  for (size_t word = 0; word < std::size(words); ++word)
    store_unaligned(block + Type::kLayout.words_at() + word * kWordBytes + kQuadCodes * row, words[word]);
}

/// Packs one block of the four rows from `row` on.
template <typename Type, size_t First>
[[gnu::flatten]] void pack_block(const Stored& stored, std::byte* __restrict block, size_t row) {
  pack_scales<Type, First>(stored, block, row);
  if constexpr (Type::kLayout.multipliers != Multipliers::kNone) pack_multipliers<Type>(stored, block, row);
  if constexpr (Type::kLayout.has_codebook())
    pack_indices<Type>(stored, block, row);
  else
    pack_codes<Type, First>(stored, block, row);
}

}  // namespace numoe::kernels
