#include "cache/SequenceRun.h"

#include "plan/StandardKernel.h"
#include "support/Error.h"

#include <algorithm>

namespace readkv {
namespace {

/// Leaves an array with a null address or an unknown type unchanged, for the kernel to reject.
void advanceData(readkv_array &array, int dimension, int64_t count) {
  if (const ElementType *type = ElementType::find(array.dtype); type && array.data)
    array.data = reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(array.data) +
                                          type->bytes * count * array.strides[dimension]);
}

} // namespace

readkv_array SequenceRun::sliceArray(std::string_view name, const readkv_array &array) const {
  if (!isPresent(array))
    return array;
  require(array.sizes[0] == batch, "dimension 0 of {} must be the batch size {}, but is {}", name,
          batch, array.sizes[0]);
  readkv_array slice = array;
  advanceData(slice, 0, first);
  slice.sizes[0] = count;
  return slice;
}

readkv_array SequenceRun::sliceTokenArray(std::string_view name, const readkv_array &array,
                                          int tokenDimension) const {
  readkv_array slice = sliceArray(name, array);
  if (!isPresent(array))
    return slice;
  advanceData(slice, tokenDimension, -start);
  int64_t &size = slice.sizes[tokenDimension];
  size = std::min<int64_t>(size, READKV_MAX_TOKENS - start) + start;
  return slice;
}

readkv_cache SequenceRun::sliceView(const readkv_cache &view) const {
  return {view.profile, view.pages, sliceArray("page_table", view.page_table),
          sliceArray("lengths", view.lengths), sliceArray("starts", view.starts)};
}

std::vector<SequenceRun> findSequenceRuns(const PageMap &map) {
  std::vector<SequenceRun> runs;
  for (int32_t sequence = 0; sequence < map.getBatch(); ++sequence) {
    const int32_t start = map.getStarts()[sequence];
    if (runs.empty() || runs.back().start != start)
      runs.push_back({sequence, 0, map.getBatch(), start});
    ++runs.back().count;
  }
  return runs;
}

} // namespace readkv
