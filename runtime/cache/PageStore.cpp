#include "cache/PageStore.h"

#include "cuda/CudaDevice.h"
#include "support/Error.h"

#include <algorithm>

namespace readkv {
namespace {

/// A capture would record an update of device memory without running it, while the map changes.
void requireNoCapture(const Device &device, void *stream) {
  require(!isStreamCapturing(device, stream),
          "a CUDA graph cannot capture a call that updates a cache's pages or lengths. Call it "
          "outside the capture, or use a plan with your own pages.");
}

} // namespace

PageStore::PageStore(Device &device, const readkv_allocator &allocator, PageMap map)
    : device(&device), map(std::move(map)), pagePool(device, allocator),
      deviceIndices(device, allocator) {}

PageStore PageStore::createEmpty() const {
  PageStore empty(*device, pagePool.getAllocator(), PageMap(map.getPageTokens(), map.getBatch()));
  empty.pageBytes = pageBytes;
  empty.useStream(stream);
  return empty;
}

PageStore PageStore::clone() {
  requireNoCapture(*device, stream);
  finishPendingCopies();
  PageStore copy = createEmpty();
  copy.allocatePages(map);
  if (map.getPageCount() > 0)
    device->copy(copy.getPageAddress(0), getPageAddress(0), getUsedBytes(), READKV_DEVICE_TO_DEVICE,
                 stream);
  return copy;
}

void PageStore::setLayout(const PageLayout &layout) {
  if (pageBytes != 0)
    return;
  map = PageMap(layout.pageTokens, map.getBatch());
  pageBytes = layout.pageBytes;
}

void PageStore::useStream(void *newStream) {
  if (newStream == stream)
    return;
  if (pagePool.getData())
    device->synchronize(stream);
  stream = newStream;
  pagePool.setStream(stream);
  deviceIndices.setStream(stream);
}

readkv_cache PageStore::getView() {
  finishPendingCopies();
  if (!areBoundsCurrent) {
    requireNoCapture(*device, stream);
    reservePages(map.getPageCount());
    stageIndices(map);
    uploadIndices(map.getBatch());
    isTableCurrent = areBoundsCurrent = true;
  }
  return createView(map);
}

readkv_cache PageStore::getRangeView(const TokenRange &range) {
  requireNoCapture(*device, stream);
  readkv_cache view = getView();
  const int32_t batch = map.getBatch();
  const int32_t position = map.getStarts()[range.sequence] + range.first;
  const int32_t column = position / map.getPageTokens();
  const int32_t start = position % map.getPageTokens();
  // The range's bounds temporarily replace those of sequence 0.
  areBoundsCurrent = false;
  indices[kStarts * batch] = start;
  indices[kEnds * batch] = start + range.stop - range.first;
  uploadIndices(batch);
  view.lengths = createIndexArray(kEnds, batch);
  view.starts = createIndexArray(kStarts, batch);
  view.lengths.sizes[0] = view.starts.sizes[0] = view.page_table.sizes[0] = 1;
  view.page_table.data = static_cast<int32_t *>(view.page_table.data) +
                         int64_t{range.sequence} * map.getTableWidth() + column;
  view.page_table.sizes[1] -= column;
  return view;
}

std::optional<PageMap> PageStore::prepareAppend(std::span<const int32_t> counts) {
  requireNoCapture(*device, stream);
  finishPendingCopies();
  areBoundsCurrent = false;
  std::optional<PageMap> extended;
  if (map.canExtendInPlace(counts)) {
    reservePages(map.getPageCount());
    stageIndices(map);
    std::ranges::transform(map.getEnds(), counts, &indices[kEnds * counts.size()], std::plus());
  } else {
    PageMap::Edit edit = map.extend(counts);
    reservePages(edit.map.getPageCount());
    copyPages(edit.copies);
    isTableCurrent = false;
    stageIndices(edit.map);
    extended = std::move(edit.map);
  }
  std::ranges::copy(counts, &indices[kCounts * counts.size()]);
  uploadIndices(map.getBatch());
  return extended;
}

void PageStore::commitAppend(std::optional<PageMap> extended,
                             std::span<const int32_t> counts) noexcept {
  if (extended)
    map = std::move(*extended);
  else
    map.extendInPlace(counts);
  isTableCurrent = areBoundsCurrent = true;
}

void PageStore::extract(std::span<const TokenRange> ranges) {
  finishPendingCopies();
  PageMap::Edit edit = map.extract(ranges);
  isTableCurrent &= edit.map.getBatch() == map.getBatch() && edit.map.getTable() == map.getTable();
  areBoundsCurrent = false;
  map = std::move(edit.map);
  pendingCopies = std::move(edit.copies);
  // The margin keeps a sequence that repeatedly crosses a page boundary from resizing the pool.
  const int64_t pageCount = map.getPageCount();
  if (std::cmp_less_equal(pagePool.getSize(), (pageCount * 3 / 2 + map.getBatch()) * pageBytes))
    return;
  try {
    requireNoCapture(*device, stream);
    finishPendingCopies();
    pagePool.resize(std::max<int64_t>(pageCount, 1) * pageBytes);
  } catch (const std::exception &) {
    // The edit is complete, and the larger pool remains valid. The next call retries the copies,
    // and reports a driver failure that persists.
    return;
  }
}

void PageStore::allocatePages(PageMap newMap) {
  if (newMap.getPageCount() > 0)
    reservePages(newMap.getPageCount());
  map = std::move(newMap);
  isTableCurrent = areBoundsCurrent = false;
}

void PageStore::writePage(int32_t page, const std::byte *source) {
  device->copy(getPageAddress(page), source, pageBytes, READKV_HOST_TO_DEVICE, stream);
}

void PageStore::readPage(int32_t page, std::byte *destination) {
  finishPendingCopies();
  device->copy(destination, getPageAddress(page), pageBytes, READKV_DEVICE_TO_HOST, stream);
  device->synchronize(stream);
}

// Kernels need at least one page. Growth by an eighth bounds the copies of a page by 9 on average.
void PageStore::reservePages(int64_t pageCount) {
  const int64_t required = std::max<int64_t>(pageCount, 1);
  if (std::cmp_greater_equal(pagePool.getSize(), required * pageBytes))
    return;
  const int64_t capacity = pagePool.getSize() / pageBytes;
  pagePool.resize(std::max(required, capacity * 9 / 8) * pageBytes);
}

void PageStore::copyPages(std::span<const PageCopy> copies) {
  for (const auto [source, destination] : copies)
    device->copy(getPageAddress(destination), getPageAddress(source), pageBytes,
                 READKV_DEVICE_TO_DEVICE, stream);
}

void PageStore::finishPendingCopies() {
  if (pendingCopies.empty())
    return;
  requireNoCapture(*device, stream);
  copyPages(pendingCopies);
  pendingCopies.clear();
}

void PageStore::stageIndices(const PageMap &source) {
  const size_t batch = source.getBatch();
  if (!isTableCurrent) {
    indices.resize(kTable * batch + source.getTable().size());
    std::ranges::copy(source.getTable(), &indices[kTable * batch]);
  }
  std::ranges::copy(source.getEnds(), &indices[kEnds * batch]);
  std::ranges::copy(source.getStarts(), &indices[kStarts * batch]);
}

void PageStore::uploadIndices(int64_t batch) {
  constexpr size_t kMinBufferBytes = 4096;
  if (device->isHost())
    return;
  const size_t bytes = (isTableCurrent ? kTable * batch : indices.size()) * sizeof(int32_t);
  if (deviceIndices.getSize() < bytes)
    deviceIndices.resize(std::max(2 * bytes, kMinBufferBytes));
  // The driver stages pageable memory before it returns, so `indices` can then be overwritten.
  device->copy(deviceIndices.getData(), indices.data(), bytes, READKV_HOST_TO_DEVICE, stream);
}

readkv_array PageStore::createIndexArray(IndexArray array, int64_t batch, int64_t tableWidth) {
  int32_t *base =
      device->isHost() ? indices.data() : reinterpret_cast<int32_t *>(deviceIndices.getData());
  const int64_t sizes[] = {batch, tableWidth};
  return readkv_dense_array(base + array * batch, READKV_I32, array == kTable ? 2 : 1, sizes);
}

readkv_cache PageStore::createView(const PageMap &source) {
  const int64_t batch = source.getBatch();
  const int64_t poolSizes[] = {static_cast<int64_t>(pagePool.getSize()) / pageBytes, pageBytes};
  return {nullptr, readkv_dense_array(pagePool.getData(), READKV_I8, 2, poolSizes),
          createIndexArray(kTable, batch, source.getTableWidth()), createIndexArray(kEnds, batch),
          source.hasDroppedTokens() ? createIndexArray(kStarts, batch) : readkv_array{}};
}

} // namespace readkv
