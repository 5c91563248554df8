#pragma once

// A rank's stream is what it has of some transfers, end to end: transfer by transfer, then row by row.
// Every rank can work out every other's, so streams carry no headers.

#include <span>

#include "comm/transfer.h"

namespace numoe::comm {

using Transfers = std::span<const Transfer>;

bool any_needs_from(Transfers transfers, Range readers, size_t writer);

/// 0 if no other rank needs any of it.
size_t stream_bytes(Transfers transfers, size_t writer);

size_t bytes_needed(Transfers transfers, size_t reader, size_t writer);

/// Copies bytes `part` of the writer's stream from its tables to `out`.
void write_stream(Transfers transfers, size_t writer, Range part, std::byte* out);

/// Copies what the reader needs of bytes `part` of the writer's stream from `in` to its tables.
void read_stream(Transfers transfers, size_t reader, size_t writer, Range part, const std::byte* in);

}  // namespace numoe::comm
