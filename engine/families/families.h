#pragma once

#include "engine/blocks/transformer.h"

namespace numoe::engine {

/// Throws an Error that lists the families we run, unless the file is of one.
void require_known_family(const gguf::ModelFile& file);

/// Builds this rank's part of the model, as its family says.
Transformer build_model(const gguf::ModelFile& file, const Site& site);

}  // namespace numoe::engine
