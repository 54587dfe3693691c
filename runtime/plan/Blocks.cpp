#include "plan/Blocks.h"

#include "support/Error.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace readkv {
namespace {

static_assert(std::endian::native == std::endian::little, "blocks are little-endian");

constexpr int64_t kBlockTokens = READKV_BLOCK_TOKENS;
constexpr int64_t kScaleBytes = 2;

using WordVector [[gnu::vector_size(16)]] = uint32_t;

template <class Word>
Word loadWord(const uint8_t *address) {
  Word word;
  std::memcpy(&word, address, sizeof word);
  return word;
}

/// A bit field in each byte of a row, for rows that are `stride` bytes apart.
struct Field {
  uint8_t *data;
  int64_t stride;
  int shift;
};

template <class Word>
void mergeColumn(Field to, Field from, int64_t column, int64_t rowCount, uint32_t mask) {
  for (int64_t row = 0; row < rowCount; ++row) {
    uint8_t *target = to.data + row * to.stride + column;
    const Word bits = loadWord<Word>(from.data + row * from.stride + column) >> from.shift & mask;
    const Word merged = loadWord<Word>(target) | bits << to.shift;
    std::memcpy(target, &merged, sizeof merged);
  }
}

/// Copies a field of `bits` bits into one that is zero. `length` is a multiple of 4.
void mergeField(Field to, Field from, int bits, int64_t length, int64_t rowCount) {
  const uint32_t mask = 0x01010101U * ((1U << bits) - 1);
  int64_t column = 0;
  for (; column + int64_t{sizeof(WordVector)} <= length; column += sizeof(WordVector))
    mergeColumn<WordVector>(to, from, column, rowCount, mask);
  for (; column < length; column += sizeof(uint32_t))
    mergeColumn<uint32_t>(to, from, column, rowCount, mask);
}

/// Packs the top `Bits` bits of `count` bytes, or unpacks them. Eight codes fill `Bits` bytes.
template <int Bits, bool IsPacking>
void convertCodes(uint8_t *codes, uint8_t *packed, int64_t count) {
  // Each step joins or separates neighbouring groups of 1, 2 and 4 codes.
  constexpr uint64_t kOnes = 0x0001000100010001U * ((1U << Bits) - 1);
  constexpr uint64_t kTwos = 0x0000000100000001U * ((1U << 2 * Bits) - 1);
  constexpr uint64_t kFours = (uint64_t{1} << 4 * Bits) - 1;
  if constexpr (Bits == 8) {
    std::memcpy(IsPacking ? packed : codes, IsPacking ? codes : packed, count);
    return;
  }
  for (int64_t group = 0; group < count / 8; ++group) {
    uint64_t word = 0;
    if constexpr (IsPacking) {
      word = loadWord<uint64_t>(codes + 8 * group) >> (8 - Bits);
      word = (word & kOnes) | (word >> 8 & kOnes) << Bits;
      word = (word & kTwos) | (word >> 16 & kTwos) << 2 * Bits;
      word = (word & kFours) | (word >> 32 & kFours) << 4 * Bits;
      std::memcpy(packed + Bits * group, &word, Bits);
    } else {
      std::memcpy(&word, packed + Bits * group, Bits);
      word = (word & kFours) | (word >> 4 * Bits & kFours) << 32;
      word = (word & kTwos) | (word >> 2 * Bits & kTwos) << 16;
      word = ((word & kOnes) | (word >> Bits & kOnes) << 8) << (8 - Bits);
      std::memcpy(codes + 8 * group, &word, sizeof word);
    }
  }
}

template <bool IsPacking>
void convertCodes(uint8_t *codes, uint8_t *packed, int64_t count, int bits) {
  constexpr void (*kByBits[])(uint8_t *, uint8_t *, int64_t) = {
      convertCodes<1, IsPacking>, convertCodes<2, IsPacking>, convertCodes<3, IsPacking>,
      convertCodes<4, IsPacking>, convertCodes<5, IsPacking>, convertCodes<6, IsPacking>,
      convertCodes<7, IsPacking>, convertCodes<8, IsPacking>};
  kByBits[bits - 1](codes, packed, count);
}

uint8_t *getDenseData(std::string_view name, const readkv_array &array, readkv_dtype dtype,
                      std::initializer_list<int64_t> sizes) {
  const readkv_array dense = readkv_dense_array(array.data, dtype, sizes.size(), sizes.begin());
  bool matches = array.data && array.dtype == dtype && array.rank == dense.rank;
  for (int axis = 0; matches && axis < dense.rank; ++axis)
    matches = array.sizes[axis] == dense.sizes[axis] &&
              (array.sizes[axis] == 1 || array.strides[axis] == dense.strides[axis]);
  require(matches, "{} must be a dense {} array of shape [{}]", name,
          ElementType::find(dtype)->name, fmt::join(sizes, ", "));
  return static_cast<uint8_t *>(array.data);
}

/// Converts the keys or the values, one page and head at a time.
class SideConverter {
public:
  SideConverter(const PageLayout &layout, bool isKeys, const readkv_array &pageArray,
                const readkv_blocks &blocks)
      : layout(layout), map(isKeys ? layout.keys : layout.values), isKeys(isKeys),
        pageCount(pageArray.sizes[0]), blocksPerPage(layout.pageTokens / kBlockTokens),
        blockBytes(map.countStoredBits() / 8 / blocksPerPage),
        codes(map.itemCount * map.outputCount),
        pages(getDenseData("pages", pageArray, READKV_I8, {pageCount, layout.pageBytes})),
        blockCodes(getDenseData(isKeys ? "key_codes" : "value_codes",
                                isKeys ? blocks.key_codes : blocks.value_codes, READKV_I8,
                                {pageCount * blocksPerPage, layout.heads, blockBytes})),
        blockScales(getDenseData(isKeys ? "key_scales" : "value_scales",
                                 isKeys ? blocks.key_scales : blocks.value_scales, READKV_I16,
                                 {pageCount * blocksPerPage, layout.heads, kBlockTokens})) {}

  void exportAll(const int32_t *spans) {
    forEachHead([&](uint8_t *head, int64_t page, int64_t headIndex) {
      std::ranges::fill(codes, 0);
      forEachField(head, [&](Field stored, Field code, auto... sizes) {
        mergeField(code, stored, sizes...);
      });
      for (int64_t block = 0; block < blocksPerPage; ++block) {
        const int64_t index = page * blocksPerPage + block,
                      entry = index * layout.heads + headIndex;
        uint8_t *scales = blockScales + entry * kBlockTokens * kScaleBytes;
        std::memcpy(scales, getScales(head, block), kBlockTokens * kScaleBytes);
        clearTokens(block, scales, 0, spans[2 * index]);
        clearTokens(block, scales, spans[2 * index + 1], kBlockTokens);
        convertBlock</*IsPacking=*/true>(block, blockCodes + entry * blockBytes);
      }
    });
  }

  void importAll() {
    forEachHead([&](uint8_t *head, int64_t page, int64_t headIndex) {
      for (int64_t block = 0; block < blocksPerPage; ++block) {
        const int64_t entry = (page * blocksPerPage + block) * layout.heads + headIndex;
        std::memcpy(getScales(head, block), blockScales + entry * kBlockTokens * kScaleBytes,
                    kBlockTokens * kScaleBytes);
        convertBlock</*IsPacking=*/false>(block, blockCodes + entry * blockBytes);
      }
      forEachField(head, mergeField);
    });
  }

private:
  template <class Body>
  void forEachHead(Body body) const {
    for (int64_t page = 0; page < pageCount; ++page)
      for (int64_t head = 0; head < layout.heads; ++head)
        body(pages + page * layout.pageBytes + head * (layout.pageBytes / layout.heads), page,
             head);
  }

  /// Pairs each field in the page with its field in `codes`.
  template <class Body>
  void forEachField(uint8_t *head, Body body) {
    for (int digit = 0; digit < std::ssize(map.digitOffsets); ++digit)
      for (const CodeMap::Run &run : map.runs)
        body(Field{head + map.digitOffsets[digit] + run.byte, map.itemStride, run.shifts[digit]},
             Field{&codes[run.output], map.outputCount, 8 - (digit + 1) * map.digitBits},
             map.digitBits, run.length, map.storedItems[digit]);
  }

  uint8_t *getScales(uint8_t *head, int64_t block) const {
    return head + map.scalesOffset + block * kBlockTokens * kScaleBytes;
  }

  void clearTokens(int64_t block, uint8_t *scales, int64_t first, int64_t stop) {
    const int64_t token = block * kBlockTokens + first, count = stop - first;
    std::fill_n(scales + first * kScaleBytes, count * kScaleBytes, 0);
    if (!isKeys)
      std::fill_n(codes.data() + token * map.outputCount, count * map.outputCount, 0);
    else if (count > 0)
      for (int64_t channel = 0; channel < map.itemCount; ++channel)
        std::fill_n(codes.data() + channel * map.outputCount + token, count, 0);
  }

  template <bool IsPacking>
  void convertBlock(int64_t block, uint8_t *packed) {
    if (!isKeys) {
      const int64_t count = kBlockTokens * map.outputCount;
      convertCodes<IsPacking>(&codes[block * count], packed, count, map.getItemBits(0));
      return;
    }
    for (int64_t channel = 0; channel < map.itemCount; ++channel) {
      const int bits = map.getItemBits(channel);
      convertCodes<IsPacking>(&codes[channel * map.outputCount + block * kBlockTokens], packed,
                              kBlockTokens, bits);
      packed += kBlockTokens * bits / 8;
    }
  }

  const PageLayout &layout;
  const CodeMap &map;
  bool isKeys;
  int64_t pageCount, blocksPerPage, blockBytes;
  /// [item, output] for one page and head, with each code in the top bits of a byte.
  std::vector<uint8_t> codes;
  uint8_t *pages, *blockCodes, *blockScales;
};

/// Validates all arrays before either side is written.
std::array<SideConverter, 2> createConverters(const PageLayout &layout, const readkv_array &pages,
                                              const readkv_blocks &blocks) {
  require(!layout.id.empty(), "the plan must have a kernel that uses pages, but it only merges");
  requireRange("the number of pages", pages.sizes[0], 1, INT32_MAX);
  return {SideConverter(layout, /*isKeys=*/true, pages, blocks),
          SideConverter(layout, /*isKeys=*/false, pages, blocks)};
}

} // namespace

void exportBlocks(const PageLayout &layout, const readkv_array &pages, const readkv_array &spans,
                  const readkv_blocks &blocks) {
  auto converters = createConverters(layout, pages, blocks);
  const int64_t blockCount = blocks.key_codes.sizes[0];
  getDenseData("spans", spans, READKV_I32, {blockCount, 2});
  requireAligned("spans", spans.data, sizeof(int32_t));
  const auto *bounds = static_cast<const int32_t *>(spans.data);
  for (int64_t block = 0; block < blockCount; ++block) {
    requireRange("the start of a span", bounds[2 * block], 0, kBlockTokens);
    requireRange("the end of a span", bounds[2 * block + 1], bounds[2 * block], kBlockTokens);
  }
  for (SideConverter &converter : converters)
    converter.exportAll(bounds);
}

void importBlocks(const PageLayout &layout, const readkv_blocks &blocks,
                  const readkv_array &pages) {
  auto converters = createConverters(layout, pages, blocks);
  std::memset(pages.data, 0, pages.sizes[0] * layout.pageBytes);
  for (SideConverter &converter : converters)
    converter.importAll();
}

} // namespace readkv
