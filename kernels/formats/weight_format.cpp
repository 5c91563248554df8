#include "kernels/formats/weight_format.h"

#include <cmath>
#include <vector>

#include "kernels/formats/all_types.h"
#include "kernels/formats/cached_row.h"
#include "kernels/formats/quant_panel.h"
#include "kernels/vector_math.h"

namespace numoe::kernels {
namespace {

template <typename Element>
constexpr StoredType kStoredFloats{0, "F32", 1, sizeof(Element)};
template <>
constexpr StoredType kStoredFloats<F16>{1, "F16", 1, sizeof(F16)};
template <>
constexpr StoredType kStoredFloats<Bf16>{30, "BF16", 1, sizeof(Bf16)};

template <typename Element>
struct FloatFormat {
  static size_t panel_bytes(size_t depth) noexcept {
    return round_up(depth, kElementsTogether<Element>) * kPanelRows * sizeof(Element);
  }

  static void pack_panel(StoredRows rows, std::byte* panel) noexcept {
    constexpr size_t kTogether = kElementsTogether<Element>;
    // A stretch of all rows at a time, so that the lines being written stay in the first-level cache.
    constexpr size_t kStretch = 64;
    for (size_t first = 0; first < rows.depth; first += kStretch) {
      const size_t end = std::min(first + kStretch, rows.depth);
      for (size_t row = 0; row < rows.count; ++row) {
        const auto copy = [&](size_t i, size_t count) {
          std::memcpy(panel + place_in_panel<Element>(row, i) * sizeof(Element),
                      rows.bytes + (row * rows.depth + i) * sizeof(Element), count * sizeof(Element));
        };
        size_t i = first;
        for (; i + kTogether <= end; i += kTogether) copy(i, kTogether);
        if (i < end) copy(i, 1);
      }
    }
  }

  static void unpack_row(const std::byte* panel, size_t row, std::span<float> values) noexcept {
    for (size_t i = 0; i < values.size(); ++i) values[i] = weight_in_panel<Element>(panel, row, i);
  }

  static void quantize_row(std::span<const float> values, std::byte* stored) noexcept {
    auto* elements = reinterpret_cast<Element*>(stored);
    for (size_t i = 0; i < values.size(); ++i) elements[i] = from_float<Element>(values[i]);
  }
};

template <typename Type>
struct QuantFormat {
  static constexpr const QuantLayout& kLayout = Type::kLayout;
  static constexpr StoredLayout kStored = Type::kStored;

  static size_t panel_bytes(size_t depth) noexcept { return kLayout.block_at(depth); }

  [[gnu::flatten]] static void pack_panel(StoredRows rows, std::byte* panel) noexcept {
    const size_t blocks = rows.depth / kStored.block_codes;
    const size_t row_bytes = kStored.row_prefix + blocks * kStored.block_bytes;
    for (size_t row = 0; kStored.row_prefix != 0 && row < rows.count; ++row) {
      const std::byte* prefix = rows.bytes + row * row_bytes;
      store_unaligned(panel + 4 * row, kStored.row_prefix == 2 ? to_float(load_unaligned<F16>(prefix))
                                                               : load_unaligned<float>(prefix));
    }
    for (size_t block = 0; block < blocks; ++block) {
      for (size_t row = 0; row < rows.count; row += kRowsTogether) {
        const auto of = [&](size_t other) {
          return rows.bytes + std::min(row + other, rows.count - 1) * row_bytes + kStored.row_prefix +
                 block * kStored.block_bytes;
        };
        const Stored stored{{of(0), of(1), of(2), of(3)}, kStored.block_bytes};
        with_each_index<kStored.block_codes / kLayout.block_codes()>([&](auto part) {
          constexpr size_t kFirst = part * kLayout.block_codes();
          pack_block<Type, kFirst>(stored, panel + kLayout.block_at(block * kStored.block_codes + kFirst),
                                   row);
        });
      }
    }
  }

  static void unpack_row(const std::byte* panel, size_t row, std::span<float> weights) noexcept {
    for (size_t first = 0; first < weights.size(); first += kLayout.block_codes()) {
      const PackedRow<Type> block(panel, row, first);
      const auto values = block.values();
      for (size_t start = 0; start < values.size(); start += kLayout.sub_block) {
        const SubBlock sub_block = block.sub_block(start / kLayout.sub_block);
        const float step = block.scale(start / kLayout.span) * static_cast<float>(sub_block.k);
        const float offset = kLayout.has_minimum ? block.minimum() * static_cast<float>(sub_block.extra) : 0;
        for (size_t i = start; i < start + kLayout.sub_block; ++i)
          weights[first + i] = step * values[i] + offset;
      }
    }
  }

  static void set_scales(std::byte* stored, size_t depth, float scale) noexcept {
    if constexpr (kStored.row_prefix == 2) return store_unaligned(stored, from_float<F16>(scale));
    if constexpr (kStored.row_prefix == 4) return store_unaligned(stored, scale);
    for (size_t first = 0; first < depth;
         first += kStored.block_codes, stored += kStored.block_bytes, scale = -scale) {
      if constexpr (requires { Type::set_scale(stored, scale); }) {
        Type::set_scale(stored, scale);
      } else {
        store_unaligned(stored + kStored.scale_at, from_float<F16>(scale / kLayout.scale_factor));
      }
      // Centred weights, and scales of both signs, keep a model's activations from drifting one way.
      const float centre = scale * static_cast<float>(kLayout.largest_unsigned_value()) / 2;
      if (kLayout.has_minimum)
        store_unaligned(stored + kStored.minimum_at,
                        from_float<F16>(kStored.subtracts_minimum ? centre : -centre));
    }
  }
};

void quantize_q8_row(std::span<const float> values, std::byte* stored) noexcept {
  auto* block = reinterpret_cast<Q8Block*>(stored);
  for (; !values.empty(); values = values.subspan(kCachedBlockValues), ++block) {
    const float scale = largest_magnitude(values.first(kCachedBlockValues)) / 127;
    block->scale = from_float<F16>(scale);
    for (size_t i = 0; i < kCachedBlockValues; ++i) block->codes[i] = Q8Block::code_of(values[i], scale);
  }
}

constexpr auto kFormats = for_all_types([]<typename Type>() -> WeightFormat {
  if constexpr (Quantised<Type>) {
    using Format = QuantFormat<Type>;
    constexpr StoredLayout kStored = Type::kStored;
    return {{Type::kId, Type::kLayout.name, kStored.block_codes, kStored.block_bytes, kStored.row_prefix},
            &Type::kLayout,
            Format::panel_bytes,
            Format::pack_panel,
            Format::unpack_row,
            std::is_same_v<Type, types::Q8_0> ? quantize_q8_row : nullptr,
            Format::set_scales};
  } else {
    using Format = FloatFormat<Type>;
    return {kStoredFloats<Type>,  nullptr, Format::panel_bytes, Format::pack_panel, Format::unpack_row,
            Format::quantize_row, nullptr};
  }
});

constexpr const WeightFormat* find(std::string_view name) {
  return std::ranges::find(kFormats, name, &WeightFormat::name);
}

}  // namespace

constinit const WeightFormat& kF32Format = *find("F32");
constinit const WeightFormat& kF16Format = *find("F16");
constinit const WeightFormat& kBf16Format = *find("BF16");
constinit const WeightFormat& kQ8Format = *find("Q8_0");

size_t WeightFormat::index() const { return static_cast<size_t>(this - kFormats.data()); }

void WeightFormat::decode_row(const std::byte* stored, std::span<float> values) const {
  std::vector<std::byte> panel(panel_bytes(values.size()));
  pack_panel({stored, 1, values.size()}, panel.data());
  unpack_row(panel.data(), 0, values);
}

std::span<const WeightFormat> weight_formats() { return kFormats; }

const WeightFormat* find_weight_format(std::string_view name) {
  return find(name) == kFormats.end() ? nullptr : find(name);
}

}  // namespace numoe::kernels
