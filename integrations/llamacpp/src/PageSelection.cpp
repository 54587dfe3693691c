#include "PageSelection.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace readkv::llamacpp {
namespace {

constexpr ggml_fp16_t kNegativeInfinity = 0xFC00, kMagnitudeBits = 0x7FFF;

/// Copies the bytes of an optional tensor, and returns whether they differed.
bool updateCopy(std::vector<char> &copy, const ggml_tensor *tensor) {
  const char *data = tensor ? static_cast<const char *>(tensor->data) : nullptr;
  const size_t size = tensor ? ggml_nbytes(tensor) : 0;
  if (size == copy.size() && (!size || !std::memcmp(data, copy.data(), size)))
    return false;
  copy.assign(data, data + size);
  return true;
}

} // namespace

bool PageSelection::updateInputs(const AttentionOperands &operands) {
  const std::array<int64_t, 5> shape{operands.queries.ne[1], operands.queries.ne[3],
                                     operands.keys.ne[1], operands.getFirstPage(0),
                                     operands.getFirstPage(1)};
  const bool isMaskNew = updateCopy(inputMask, operands.mask);
  const bool areIndicesNew = updateCopy(inputCellIndices, operands.cellIndices);
  return std::exchange(inputShape, shape) != shape || isMaskNew || areIndicesNew;
}

void PageSelection::update(const AttentionOperands &operands) {
  // The layers of one step usually share a mask.
  if (!updateInputs(operands))
    return;
  const int64_t tokenCount = operands.queries.ne[1], sliceCount = operands.queries.ne[3];
  tableStride = (operands.keys.ne[1] + kPageTokens - 1) / kPageTokens;
  lengths.resize(sliceCount * tokenCount);
  pageTable.resize(lengths.size() * tableStride);
  mask.resize(pageTable.size() * kPageTokens);
  hasMaskedCells = false;
  for (int64_t slice = 0; slice < sliceCount; ++slice)
    for (int64_t token = 0; token < tokenCount; ++token) {
      markVisibleCells(operands, slice, token);
      selectPages(slice * tokenCount + token, operands.getFirstPage(slice));
    }
}

void PageSelection::markVisibleCells(const AttentionOperands &operands, int64_t slice,
                                     int64_t token) {
  const ggml_tensor &biasTensor = *operands.mask;
  const int64_t columnCount = biasTensor.ne[0];
  const auto *biases = reinterpret_cast<const ggml_fp16_t *>(
      static_cast<const char *>(biasTensor.data) + token * biasTensor.nb[1] +
      slice % biasTensor.ne[3] * biasTensor.nb[3]);
  const int32_t *cells =
      operands.cellIndices
          ? static_cast<const int32_t *>(operands.cellIndices->data) + slice * columnCount
          : nullptr;
  visibleCells.assign(tableStride * kPageTokens, 0);
  for (int64_t column = 0; column < columnCount; ++column) {
    if (biases[column] == kNegativeInfinity)
      continue;
    const int64_t cell = cells ? cells[column] : column;
    require(!(biases[column] & kMagnitudeBits), "attention masks with a bias are not supported");
    require(cell >= 0 && cell < operands.keys.ne[1], "the mask selects cell ", cell, " of ",
            operands.keys.ne[1]);
    visibleCells[cell] = 1;
  }
}

void PageSelection::selectPages(int64_t sequence, int32_t firstPage) {
  uint8_t *sequenceMask = &mask[sequence * tableStride * kPageTokens];
  int32_t pageCount = 0, visibleCount = 0;
  for (int32_t page = 0; page < tableStride; ++page) {
    const uint8_t *flags = &visibleCells[page * kPageTokens];
    if (const int count = std::accumulate(flags, flags + kPageTokens, 0)) {
      std::copy_n(flags, kPageTokens, sequenceMask + pageCount * kPageTokens);
      pageTable[sequence * tableStride + pageCount++] = firstPage + page;
      visibleCount += count;
    }
  }
  int32_t length = pageCount * kPageTokens;
  while (length && !sequenceMask[length - 1])
    --length;
  lengths[sequence] = length;
  hasMaskedCells |= visibleCount != length;
}

readkv_array PageSelection::getPageTable() const {
  const int64_t width = std::max<int64_t>(std::ranges::max(lengths) - 1, 0) / kPageTokens + 1;
  readkv_array array = createArray(pageTable.data(), READKV_I32, {std::ssize(lengths), width});
  array.strides[0] = tableStride;
  return array;
}

readkv_array PageSelection::getLengths() const {
  return createArray(lengths.data(), READKV_I32, {std::ssize(lengths)});
}

readkv_array PageSelection::getMask(int64_t queryHeads) const {
  readkv_array array =
      createArray(mask.data(), READKV_I8, {std::ssize(lengths), 1, 1, tableStride * kPageTokens});
  array.sizes[1] = queryHeads;
  array.strides[1] = 0;
  return array;
}

} // namespace readkv::llamacpp
