#pragma once

#include "Runtime.h"

namespace readkv::llamacpp {

/// The operands of a FLASH_ATTN_EXT node. A slice is an index of the queries' last dimension.
struct AttentionOperands {
  explicit AttentionOperands(const ggml_tensor &node)
      : queries(*node.src[0]), keys(*node.src[1]), values(*node.src[2]), mask(node.src[3]),
        sinks(node.src[4]), cellIndices(node.src[5]) {}

  /// The page of the first cell that a slice's view of the keys covers.
  int32_t getFirstPage(int64_t slice) const {
    const size_t offset = keys.view_offs + (cellIndices ? 0 : slice * keys.nb[3]);
    return offset / keys.nb[1] / kPageTokens;
  }

  const ggml_tensor &queries, &keys, &values, *mask, *sinks;
  /// Optional: the cell of each mask column, for each slice. Negative entries are padding.
  const ggml_tensor *cellIndices;
};

/// Translates llama.cpp's mask into one ReadKV sequence for each query token, which consists of
/// the pages that have a visible cell.
class PageSelection {
public:
  void update(const AttentionOperands &operands);

  readkv_array getPageTable() const;
  readkv_array getLengths() const;
  /// Whether some sequence contains a cell that is masked for its query.
  bool needsMask() const { return hasMaskedCells; }
  readkv_array getMask(int64_t queryHeads) const;

private:
  bool updateInputs(const AttentionOperands &operands);
  void markVisibleCells(const AttentionOperands &operands, int64_t slice, int64_t token);
  void selectPages(int64_t sequence, int32_t firstPage);

  std::array<int64_t, 5> inputShape{};
  std::vector<char> inputMask, inputCellIndices;
  int64_t tableStride = 0;
  bool hasMaskedCells = false;
  std::vector<int32_t> pageTable, lengths;
  std::vector<uint8_t> mask, visibleCells;
};

} // namespace readkv::llamacpp
