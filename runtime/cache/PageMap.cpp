#include "cache/PageMap.h"

#include "support/Math.h"

#include <algorithm>

namespace readkv {

PageMap::PageMap(int32_t pageTokens, int32_t batch)
    : PageMap(pageTokens, std::vector<int32_t>(batch), std::vector<int32_t>(batch), nullptr) {}

PageMap::PageMap(int32_t pageTokens, std::vector<int32_t> newStarts, std::vector<int32_t> newEnds,
                 const PageFunction &getNewPage)
    : pageTokens(pageTokens),
      tableWidth(std::max<int32_t>(ceilDiv(std::ranges::max(newEnds), pageTokens), 1)),
      starts(std::move(newStarts)), ends(std::move(newEnds)), table(ends.size() * tableWidth, -1),
      capacities(ends) {
  for (int32_t sequence = 0; sequence < getBatch(); ++sequence) {
    for (int32_t column = 0; column * pageTokens < ends[sequence]; ++column) {
      const int32_t page = getNewPage(sequence, column);
      table[int64_t{sequence} * tableWidth + column] = page;
      pageCount = std::max(pageCount, page + 1);
    }
  }
  const std::vector<int32_t> references = countReferences();
  for (int32_t sequence = 0; sequence < getBatch(); ++sequence) {
    const int32_t column = ends[sequence] / pageTokens;
    if (ends[sequence] % pageTokens != 0 && references[getPage(sequence, column)] == 1)
      capacities[sequence] = (column + 1) * pageTokens;
  }
}

int32_t PageMap::computeMaxLength() const {
  int32_t maxLength = 0;
  for (int32_t sequence = 0; sequence < getBatch(); ++sequence)
    maxLength = std::max(maxLength, getLength(sequence));
  return maxLength;
}

int64_t PageMap::countTokens() const {
  int64_t count = 0;
  for (int32_t sequence = 0; sequence < getBatch(); ++sequence)
    count += getLength(sequence);
  return count;
}

bool PageMap::hasDroppedTokens() const { return std::ranges::max(starts) > 0; }

bool PageMap::canExtendInPlace(std::span<const int32_t> counts) const {
  for (int32_t sequence = 0; sequence < getBatch(); ++sequence)
    if (ends[sequence] + counts[sequence] > capacities[sequence])
      return false;
  return true;
}

void PageMap::extendInPlace(std::span<const int32_t> counts) noexcept {
  std::ranges::transform(ends, counts, ends.begin(), std::plus());
}

std::vector<int32_t> PageMap::countReferences() const {
  std::vector<int32_t> references(pageCount);
  for (const int32_t page : table)
    if (page >= 0)
      ++references[page];
  return references;
}

// If every sequence that uses a page appends to it, the one that has filled it furthest keeps it.
// Its writes then overwrite no token of the others.
std::vector<int32_t> PageMap::selectPageOwners(std::span<const int32_t> counts) const {
  std::vector<int32_t> readerCounts = countReferences();
  std::vector<int32_t> owners(pageCount, -1);
  for (int32_t sequence = 0; sequence < getBatch(); ++sequence) {
    const int32_t filled = ends[sequence] % pageTokens;
    if (counts[sequence] == 0 || filled == 0)
      continue;
    const int32_t page = getPage(sequence, ends[sequence] / pageTokens);
    --readerCounts[page];
    if (owners[page] < 0 || filled > ends[owners[page]] % pageTokens)
      owners[page] = sequence;
  }
  for (int32_t page = 0; page < pageCount; ++page)
    if (readerCounts[page] > 0)
      owners[page] = -1;
  return owners;
}

PageMap::Edit PageMap::extend(std::span<const int32_t> counts) const {
  const std::vector<int32_t> owners = selectPageOwners(counts);
  std::vector<int32_t> newEnds(ends.size());
  std::ranges::transform(ends, counts, newEnds.begin(), std::plus());
  std::vector<PageCopy> copies;
  int32_t nextPage = pageCount;
  PageMap map(pageTokens, starts, std::move(newEnds), [&](int32_t sequence, int32_t column) {
    if (column * pageTokens >= ends[sequence])
      return nextPage++;
    const int32_t page = getPage(sequence, column);
    const bool isWritten = counts[sequence] > 0 && column == ends[sequence] / pageTokens;
    if (!isWritten || owners[page] == sequence)
      return page;
    copies.push_back({page, nextPage});
    return nextPage++;
  });
  return {std::move(map), std::move(copies)};
}

PageMap::Edit PageMap::extract(std::span<const TokenRange> ranges) const {
  std::vector<int32_t> newStarts(ranges.size()), newEnds(ranges.size()), skipped(ranges.size());
  // For each page that is kept, its index in the new map, and -1 for the others.
  std::vector<int32_t> newPages(pageCount, -1);
  for (size_t index = 0; index < ranges.size(); ++index) {
    const auto [sequence, first, stop] = ranges[index];
    if (first >= stop)
      continue;
    skipped[index] = (starts[sequence] + first) / pageTokens;
    newStarts[index] = (starts[sequence] + first) % pageTokens;
    newEnds[index] = newStarts[index] + stop - first;
    for (int32_t column = 0; column * pageTokens < newEnds[index]; ++column) {
      const int32_t page = getPage(sequence, skipped[index] + column);
      newPages[page] = page;
    }
  }
  std::vector<PageCopy> copies;
  int32_t hole = 0;
  for (int32_t page = pageCount - std::ranges::count(newPages, -1); page < pageCount; ++page) {
    if (newPages[page] < 0)
      continue;
    while (newPages[hole] >= 0)
      ++hole;
    copies.push_back({page, hole});
    newPages[page] = hole++;
  }
  PageMap map(pageTokens, std::move(newStarts), std::move(newEnds),
              [&](int32_t index, int32_t column) {
                return newPages[getPage(ranges[index].sequence, skipped[index] + column)];
              });
  return {std::move(map), std::move(copies)};
}

} // namespace readkv
