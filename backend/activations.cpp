#include "backend/activations.h"

#include "comm/channel.h"
#include "kernels/formats/quant_layout.h"

namespace numoe::backend {
namespace {

using Kind = comm::Split::Kind;

/// From these on, the bytes that a second exchange saves outweigh its latency, even between sockets.
constexpr size_t kLeastSplitTokens = 32;
constexpr size_t kLeastRealignedRows = 64;

size_t span_of(const kernels::WeightFormat* format) {
  return format != nullptr && format->layout != nullptr ? format->layout->span : 0;
}

size_t rounded_block_bytes(size_t span) { return sizeof(float) + span; }

size_t widest(std::span<const Range> shares) { return std::ranges::max(shares, {}, &Range::size).size(); }

}  // namespace

comm::Split split_of_tokens(Range ranks, size_t tokens) {
  return {ranks.size() == 1 || tokens >= kLeastSplitTokens ? Kind::kByRow : Kind::kWhole, ranks};
}

Readers Readers::of(Range ranks, const std::vector<const kernels::WeightFormat*>& formats) {
  const kernels::WeightFormat* common = nullptr;
  for (const kernels::WeightFormat* format : formats) {
    if (format == nullptr) continue;
    if (span_of(format) == 0 || (common != nullptr && span_of(format) != span_of(common))) return {ranks};
    common = format;
  }
  return {ranks, common};
}

Activations Activations::by_column(Workspace& host, const std::string& name, Rows room,
                                   std::vector<Range> columns, Readers readers) {
  Activations table(room);
  table.readers_ = readers;
  for (size_t rank = 0; rank < columns.size(); ++rank) {
    if (!columns[rank].empty()) table.writers_ = table.writers_.hull({rank, rank + 1});
  }
  size_t box_bytes = room.count * widest(columns) * sizeof(float);
  if (const size_t span = span_of(readers.rounding); span != 0) {
    const auto nearest = [&](size_t column) { return (column + span / 2) / span * span; };
    for (const Range own : columns) table.block_columns_.push_back({nearest(own.begin), nearest(own.end)});
    box_bytes = std::max(std::min(room.count, kLeastRealignedRows) * widest(columns) * sizeof(float),
                         room.count * widest(table.block_columns_) / span * rounded_block_bytes(span));
  }
  table.columns_ = std::move(columns);
  table.channel_ = host.channel(name, box_bytes);
  return table;
}

Activations Activations::by_token(Workspace& host, const std::string& name, Rows room, Range writers,
                                  Readers readers) {
  Activations table(room);
  table.writers_ = writers;
  table.readers_ = readers;
  // The last part may be short, but has a whole one's room, and each part's quota is rounded up.
  const size_t padded_rows = room.count + comm::Parts(room.count).rows_each();
  const size_t box_rows = ceil_div(padded_rows, writers.size()) + comm::Channel::kMostParts;
  table.channel_ = host.channel(name, box_rows * room.width * sizeof(float));
  return table;
}

bool Activations::must_travel() const {
  if (count_ == 0 || writers_.hull(readers_.ranks).size() <= 1) return false;
  return !columns_.empty() || split_of_tokens(writers_, count_).kind != Kind::kWhole;
}

bool Activations::travels_rounded() const {
  return readers_.rounding != nullptr && (columns_ == block_columns_ || count_ >= kLeastRealignedRows);
}

std::optional<comm::Transfer> Activations::realignment() const {
  if (!travels_rounded() || columns_ == block_columns_) return std::nullopt;
  return rows().by_columns(columns_, block_columns_);
}

comm::Resharding Activations::resharding() const {
  const size_t span = travels_rounded() ? span_of(readers_.rounding) : 0;
  return {
      count_,
      room_.width,
      {columns_.empty() ? Kind::kByRow : Kind::kByColumn, writers_, span != 0 ? block_columns_ : columns_},
      readers_.divide_tokens ? split_of_tokens(readers_.ranks, count_)
                             : comm::Split{Kind::kWhole, readers_.ranks},
      span != 0 ? span : 1,
      span != 0 ? rounded_block_bytes(span) : sizeof(float)};
}

}  // namespace numoe::backend
