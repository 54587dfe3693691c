#include "plan/HostSequence.h"

#include "plan/StandardKernel.h"
#include "support/Error.h"

namespace readkv {

HostSequence::HostSequence(const readkv_cache &cache, const PageLayout &layout, int64_t sequence)
    : length(loadElement(cache.lengths, sequence)),
      start(isPresent(cache.starts) ? loadElement(cache.starts, sequence) : 0), cache(cache),
      pageTokens(layout.pageTokens), sequence(sequence) {
  const int64_t capacity = cache.page_table.sizes[1] * pageTokens;
  require(length >= 0 && length <= capacity,
          "lengths[{}] must be from 0 to the {} tokens that page_table covers, but is {}", sequence,
          capacity, length);
  require(start >= 0 && start <= length, "starts[{}] must be from 0 to the length {}, but is {}",
          sequence, length, start);
}

void HostSequence::checkPagesFrom(int64_t first) const {
  if (first >= length)
    return;
  const int64_t pageCount = cache.pages.sizes[0];
  for (int64_t column = first / pageTokens; column * pageTokens < length; ++column) {
    const int64_t page = loadElement(cache.page_table, sequence, column);
    require(page >= 0 && page < pageCount, "page_table[{}][{}] must be from 0 to {}, but is {}",
            sequence, column, pageCount - 1, page);
  }
}

} // namespace readkv
