#pragma once

// A codebook type has an index for every eight weights, or for every four. Its panels keep those indices, and
// kernels look them up as they read, which gives codes of 4 bits. In the words of quant_layout.h:
//
//   block   [scales] [multipliers] [the high bits of all its indices] group group …
//   group   [the low bytes of four indices] [four more, if entries have four weights] [signs]

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace numoe::kernels {

/// Eight codes: the first four in the low halves of its bytes, and the others in the high halves.
using Octet = uint32_t;
inline constexpr size_t kGroupOctets = 4;
/// Of each code in an octet.
inline constexpr Octet kSignBits = 0x88888888U;

/// Words are counted from a block's first word of high bits.
struct Codebook {
  const Octet* entries = nullptr;
  /// Of a group; 0 without a codebook. A second one gives the high halves of the octets.
  uint32_t index_words = 0;
  /// Of an index: 0, 1, 2 or 4. They lie in the same byte of a word as its low ones.
  uint32_t high_bits = 0;
  bool has_signs = false;
  /// If an entry is two of 32 pairs of codes, these are the pairs, which shuffles look up faster. An index
  /// then has the low four bits of each pair's number, and their fifth bits as its high ones.
  std::span<const uint8_t> pairs = {};

  /// Where the high bits of a word of indices are.
  struct HighBits {
    size_t word;
    size_t shift;
  };

  [[nodiscard]] constexpr size_t size() const { return index_words != 0 ? size_t{256} << high_bits : 0; }
  [[nodiscard]] constexpr size_t first_word_of(size_t group) const {
    return size_t{index_words} * high_bits + group * (index_words + (has_signs ? 1 : 0));
  }
  [[nodiscard]] constexpr HighBits high_bits_of(size_t group, size_t word) const {
    const size_t place = (group * index_words + word) * high_bits;
    return {place / 8, place % 8};
  }
  /// Bit i of each half byte of a group's signs is for octet i. A Word is one row's, or a vector of them.
  template <typename Word>
  static constexpr Word signs_of(size_t octet, Word signs) {
    return signs << (3 - octet) & kSignBits;
  }

  /// `word(i)` gives word i of one row.
  template <typename Load>
  [[nodiscard]] constexpr std::array<Octet, kGroupOctets> look_up(size_t group, const Load& word) const {
    std::array<Octet, kGroupOctets> octets{};
    const uint32_t signs = has_signs ? word(first_word_of(group) + index_words) : 0;
    for (size_t half = 0; half < index_words; ++half) {
      const HighBits place = high_bits_of(group, half);
      const uint32_t low = word(first_word_of(group) + half);
      const uint32_t high = high_bits != 0 ? word(place.word) >> place.shift : 0;
      for (size_t octet = 0; octet < kGroupOctets; ++octet) {
        const uint32_t index = (low >> 8 * octet & 0xFFU) | (high >> 8 * octet & ((1U << high_bits) - 1))
                                                                << 8;
        octets[octet] |= entries[index] << 4 * half | signs_of(octet, signs);
      }
    }
    return octets;
  }
};

}  // namespace numoe::kernels
