// Converts a PageStore to and from the tensors of portable blocks. Shared pages remain shared.
#pragma once

#include "cache/PageStore.h"
#include "cache/SectionAccess.h"

namespace readkv {

/// Tokens that no sequence holds, such as cropped ones, are omitted or set to zero.
void exportBlockTensors(PageStore &store, const PageLayout &layout, const SectionWriter &writer);

/// Fills an empty store, which must be discarded after a failure.
void importBlockTensors(PageStore &store, const PageLayout &layout, const SectionReader &reader);

} // namespace readkv
