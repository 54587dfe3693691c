// The device memory of a managed cache: its page pool, page table and sequence bounds.
#pragma once

#include "cache/PageMap.h"
#include "kernel/Device.h"

namespace readkv {

/// Keeps device memory consistent with a PageMap. An edit writes only memory that the current map
/// does not use, and then replaces the map, so an exception leaves the contents unchanged.
class PageStore {
public:
  PageStore(Device &device, const readkv_allocator &allocator, PageMap map);

  /// A store without pages that has the same device, allocator, layout, stream and batch.
  PageStore createEmpty() const;
  PageStore clone();

  /// Must precede the calls that need pages. The layout must not change while there are any.
  void setLayout(const PageLayout &layout);

  const PageMap &getMap() const { return map; }
  Device &getDevice() const { return *device; }
  size_t getUsedBytes() const { return map.getPageCount() * pageBytes; }
  size_t getReservedBytes() const { return pagePool.getSize(); }

  /// Selects the stream of later calls, and orders them after all earlier work.
  void useStream(void *newStream);

  /// The arrays that kernels take, without the profile. Valid until the next non-const call.
  readkv_cache getView();
  /// The same for a batch of one sequence, which has the tokens of `range`.
  readkv_cache getRangeView(const TokenRange &range);

  /// Grows each sequence by its count. `write(view, countArray)` must queue the new tokens' writes.
  template <class Write>
  void append(std::span<const int32_t> counts, Write write) {
    std::optional<PageMap> extended = prepareAppend(counts);
    const PageMap &target = extended ? *extended : map;
    write(createView(target), createIndexArray(kCounts, target.getBatch()));
    commitAppend(std::move(extended), counts);
  }

  /// Sequence i becomes the tokens ranges[i].
  void extract(std::span<const TokenRange> ranges);

  /// Replaces the map of an empty store. The caller must then call writePage for every page.
  void allocatePages(PageMap newMap);
  /// Copy between a page and host memory. The host memory can be used when they return.
  void writePage(int32_t page, const std::byte *source);
  void readPage(int32_t page, std::byte *destination);

private:
  /// The arrays of the index buffer, in order. Each but the table has one entry per sequence.
  enum IndexArray { kEnds, kCounts, kStarts, kTable };

  /// Returns the new map, unless the current one can be extended in place.
  std::optional<PageMap> prepareAppend(std::span<const int32_t> counts);
  void commitAppend(std::optional<PageMap> extended, std::span<const int32_t> counts) noexcept;

  std::byte *getPageAddress(int32_t page) const { return pagePool.getData() + page * pageBytes; }
  void reservePages(int64_t pageCount);
  void copyPages(std::span<const PageCopy> copies);
  void finishPendingCopies();

  /// Fills `indices` from `source`, without its table if that is current.
  void stageIndices(const PageMap &source);
  void uploadIndices(int64_t batch);
  readkv_array createIndexArray(IndexArray array, int64_t batch, int64_t tableWidth = 1);
  readkv_cache createView(const PageMap &source);

  Device *device;
  void *stream = nullptr;
  int64_t pageBytes = 0;
  PageMap map;
  DeviceBuffer pagePool;
  /// Copies that must be made before a page of `map` is accessed.
  std::vector<PageCopy> pendingCopies;

  /// The CPU's kernels read `indices`, and a GPU's read its copy in `deviceIndices`.
  std::vector<int32_t> indices;
  DeviceBuffer deviceIndices;
  /// Whether the kernels' table, and their starts and ends, are those of `map`.
  bool isTableCurrent = false;
  bool areBoundsCurrent = false;
};

} // namespace readkv
