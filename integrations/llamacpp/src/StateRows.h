// llama.cpp saves, restores and copies a cache as f16 rows, one for each cell. The rows of a
// compressed layer hold its stored codes instead, so that a round trip is exact.
#pragma once

#include "Layer.h"

namespace readkv::llamacpp {

void exportRows(const Layer &layer, bool isKeys, int64_t firstCell, int64_t cellCount,
                uint8_t *rows);
/// Exits if the rows were not exported with the same profile.
void importRows(Layer &layer, bool isKeys, int64_t firstCell, int64_t cellCount,
                const uint8_t *rows);

} // namespace readkv::llamacpp
