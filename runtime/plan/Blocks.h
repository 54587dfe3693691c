// Converts between pages, whose layout depends on the target, and portable blocks.
#pragma once

#include "kernel/LaunchData.h"

namespace readkv {

void exportBlocks(const PageLayout &layout, const readkv_array &pages, const readkv_array &spans,
                  const readkv_blocks &blocks);
void importBlocks(const PageLayout &layout, const readkv_blocks &blocks, const readkv_array &pages);

} // namespace readkv
