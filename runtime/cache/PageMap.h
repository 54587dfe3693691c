// Maps the tokens of sequences to pages. It accesses no device.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace readkv {

struct PageCopy {
  int32_t source;
  int32_t destination;
};

/// The tokens [first, stop) of a sequence, counted from its oldest.
struct TokenRange {
  int32_t sequence;
  int32_t first;
  int32_t stop;
};

/// A sequence holds the positions from its start, which is in its first page, to its end.
///
/// The pages in use are those below getPageCount, so the page pool has no holes. Sequences may
/// share any page; one that appends to a shared page gets a copy.
class PageMap {
public:
  struct Edit;
  using PageFunction = std::function<int32_t(int32_t sequence, int32_t column)>;

  /// `batch` empty sequences.
  PageMap(int32_t pageTokens, int32_t batch);
  /// Calls `getPage` for each table entry that `ends` require, in row-major order.
  PageMap(int32_t pageTokens, std::vector<int32_t> starts, std::vector<int32_t> ends,
          const PageFunction &getPage);

  int32_t getPageTokens() const { return pageTokens; }
  int32_t getBatch() const { return ends.size(); }
  int32_t getPageCount() const { return pageCount; }
  /// At least 1.
  int32_t getTableWidth() const { return tableWidth; }
  /// [batch, table width], with -1 where a sequence has no page.
  const std::vector<int32_t> &getTable() const { return table; }
  int32_t getPage(int32_t sequence, int32_t column) const {
    return table[int64_t{sequence} * tableWidth + column];
  }
  const std::vector<int32_t> &getStarts() const { return starts; }
  const std::vector<int32_t> &getEnds() const { return ends; }
  int32_t getLength(int32_t sequence) const { return ends[sequence] - starts[sequence]; }
  int32_t computeMaxLength() const;
  int64_t countTokens() const;
  bool hasDroppedTokens() const;

  /// Whether each sequence can grow by its count with no change to the table.
  bool canExtendInPlace(std::span<const int32_t> counts) const;
  void extendInPlace(std::span<const int32_t> counts) noexcept;

  /// Grows each sequence by its count. Neither the copies nor writing the new tokens changes a
  /// token of this map, so it stays valid if the append fails.
  Edit extend(std::span<const int32_t> counts) const;

  /// The map whose sequence i has the tokens ranges[i]. Its copies fill the holes that freed pages
  /// leave, and so invalidate this map.
  Edit extract(std::span<const TokenRange> ranges) const;

private:
  std::vector<int32_t> countReferences() const;
  /// For each page, the sequence that may append to it without a copy, or -1.
  std::vector<int32_t> selectPageOwners(std::span<const int32_t> counts) const;

  int32_t pageTokens;
  int32_t tableWidth;
  int32_t pageCount = 0;
  std::vector<int32_t> starts;
  std::vector<int32_t> ends;
  std::vector<int32_t> table;
  /// The end that each sequence can reach without a new page.
  std::vector<int32_t> capacities;
};

struct PageMap::Edit {
  PageMap map;
  /// No destination is also a source, so the copies are idempotent.
  std::vector<PageCopy> copies;
};

} // namespace readkv
