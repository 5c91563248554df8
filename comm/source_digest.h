#pragma once

#include <string_view>

namespace numoe::comm {

/// Equal in builds from the same source, which therefore speak the same protocol and give the same bits.
/// cmake/source_digest.cmake writes its definition.
extern const std::string_view kSourceDigest;

}  // namespace numoe::comm
