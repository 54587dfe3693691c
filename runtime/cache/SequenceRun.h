// Converts between the caller's token indices and the kernels' positions.
//
// The caller counts a sequence's tokens from its oldest, and kernels count from the start of that
// token's page. An array with a dimension of tokens is therefore offset by the sequence's start,
// and sequences with different starts need separate launches.
#pragma once

#include "cache/PageMap.h"
#include "readkv/readkv.h"

#include <string_view>

namespace readkv {

/// Consecutive sequences that have the same start. An omitted array remains omitted in each slice.
struct SequenceRun {
  /// The run's part of an array whose first dimension is the batch.
  readkv_array sliceArray(std::string_view name, const readkv_array &array) const;
  /// Also moves index 0 of `tokenDimension` to index `start`. Kernels access no lower index.
  readkv_array sliceTokenArray(std::string_view name, const readkv_array &array,
                               int tokenDimension) const;
  readkv_cache sliceView(const readkv_cache &view) const;

  int32_t first;
  int32_t count;
  int32_t batch;
  int32_t start;
};

std::vector<SequenceRun> findSequenceRuns(const PageMap &map);

} // namespace readkv
