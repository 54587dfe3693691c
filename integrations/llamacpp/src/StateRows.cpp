#include "StateRows.h"

#include <algorithm>
#include <cstring>

namespace readkv::llamacpp {
namespace {

int getChannelBits(const Layer &layer, bool isKeys, int channel) {
  if (isKeys)
    return readkv_plan_get_key_channel_bits(layer.storagePlan, channel);
  return Runtime::get().isCompact() ? READKV_COMPACT_VALUE_BITS : 8;
}

/// The keys or the values of a portable block. A head's part of a row is one byte for each code,
/// the scale, the profile's id and padding.
class BlockCodes {
public:
  BlockCodes(const Layer &layer, bool isKeys)
      : headCount(layer.geometry.kvHeads),
        dim(isKeys ? layer.geometry.keyDim : layer.geometry.valueDim),
        scales(headCount * kPageTokens) {
    require(dim >= 16, "saving state needs a head size of at least 16, got ", dim);
    int tokenBits = 0;
    for (int channel = 0; channel < dim; ++channel) {
      const int bits = getChannelBits(layer, isKeys, channel);
      fields.push_back(isKeys ? Field{tokenBits * int{kPageTokens}, bits, bits}
                              : Field{tokenBits, int(dim) * bits, bits});
      tokenBits += bits;
    }
    headBytes = tokenBits * kPageTokens / 8;
    codes.resize(headCount * headBytes + 1); // Codes are accessed through 16-bit words.
  }

  int64_t getRowBytes() const { return headCount * dim * sizeof(ggml_fp16_t); }
  readkv_array getCodes() {
    return createArray(codes.data(), READKV_I8, {1, headCount, headBytes});
  }
  readkv_array getScales() {
    return createArray(scales.data(), READKV_I16, {1, headCount, kPageTokens});
  }

  void copyToRow(int token, uint8_t *row) {
    std::memset(row, 0, getRowBytes());
    for (int head = 0; head < headCount; ++head, row += dim * sizeof(ggml_fp16_t)) {
      forEachCode(head, token, [&](int channel, uint8_t *word, int shift, unsigned mask) {
        row[channel] = (word[0] | word[1] << 8) >> shift & mask;
      });
      std::memcpy(row + dim, &scales[head * kPageTokens + token], sizeof(uint16_t));
      std::memcpy(row + dim + sizeof(uint16_t), &profileId, sizeof profileId);
    }
  }

  void copyFromRow(int token, const uint8_t *row) {
    for (int head = 0; head < headCount; ++head, row += dim * sizeof(ggml_fp16_t)) {
      require(!std::memcmp(row + dim + sizeof(uint16_t), &profileId, sizeof profileId),
              "the state to restore was saved with a different READKV_PROFILE");
      forEachCode(head, token, [&](int channel, uint8_t *word, int shift, unsigned mask) {
        const unsigned merged =
            ((word[0] | word[1] << 8) & ~(mask << shift)) | (row[channel] & mask) << shift;
        word[0] = merged;
        word[1] = merged >> 8;
      });
      std::memcpy(&scales[head * kPageTokens + token], row + dim, sizeof(uint16_t));
    }
  }

private:
  /// The position of a channel's codes within a head, in bits.
  struct Field {
    int offset, tokenStride, width;
  };

  template <class Body>
  void forEachCode(int head, int token, Body body) {
    uint8_t *headCodes = &codes[head * headBytes];
    int channel = 0;
    for (const Field field : fields) {
      const unsigned offset = field.offset + token * field.tokenStride;
      body(channel++, headCodes + offset / 8, offset % 8, (1U << field.width) - 1);
    }
  }

  const uint64_t profileId = Runtime::get().getProfileId();
  int64_t headCount, dim, headBytes;
  std::vector<Field> fields;
  std::vector<uint8_t> codes;
  std::vector<uint16_t> scales;
};

/// Calls `body(codes, token, rowOffset)` for each cell, with the cell's page exported into `codes`.
template <bool IsWriting, class Body>
void forEachCell(const Layer &layer, bool isKeys, int64_t firstCell, int64_t cellCount, Body body) {
  BlockCodes keys(layer, /*isKeys=*/true), values(layer, /*isKeys=*/false);
  BlockCodes &codes = isKeys ? keys : values;
  const readkv_blocks blocks{keys.getCodes(), values.getCodes(), keys.getScales(),
                             values.getScales()};
  const int32_t span[] = {0, kPageTokens};
  const readkv_array spans = createArray(span, READKV_I32, {1, 2});
  for (int64_t cell = firstCell, endCell = firstCell + cellCount; cell < endCell;) {
    const readkv_array page = layer.getPages(cell / kPageTokens, 1);
    checkStatus(readkv_export_blocks(layer.storagePlan, &page, &spans, &blocks));
    do
      body(codes, cell % kPageTokens, (cell - firstCell) * codes.getRowBytes());
    while (++cell < endCell && cell % kPageTokens);
    if (IsWriting)
      checkStatus(readkv_import_blocks(layer.storagePlan, &blocks, &page));
  }
}

} // namespace

void exportRows(const Layer &layer, bool isKeys, int64_t firstCell, int64_t cellCount,
                uint8_t *rows) {
  forEachCell</*IsWriting=*/false>(
      layer, isKeys, firstCell, cellCount,
      [&](BlockCodes &codes, int token, int64_t offset) { codes.copyToRow(token, rows + offset); });
}

void importRows(Layer &layer, bool isKeys, int64_t firstCell, int64_t cellCount,
                const uint8_t *rows) {
  forEachCell</*IsWriting=*/true>(layer, isKeys, firstCell, cellCount,
                                  [&](BlockCodes &codes, int token, int64_t offset) {
                                    codes.copyFromRow(token, rows + offset);
                                  });
}

} // namespace readkv::llamacpp
