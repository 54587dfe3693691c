#include "cache/BlockTensors.h"

#include "plan/Blocks.h"

namespace readkv {
namespace {

constexpr int32_t kTokensPerBlock = READKV_BLOCK_TOKENS;

/// One page in host memory, and its blocks.
class PageBuffer {
public:
  /// One array of a readkv_blocks.
  struct Tensor {
    const char *name;
    bool isScales;
    /// The last size of the array, and the size of one block.
    int64_t headElements;
    int64_t blockBytes;
    std::vector<std::byte> data;

    const char *getDtype() const { return isScales ? "U16" : "U8"; }
    std::byte *getBlock(int32_t index) { return &data[index * blockBytes]; }
  };

  explicit PageBuffer(const PageLayout &layout)
      : blockCount(layout.pageTokens / kTokensPerBlock), page(layout.pageBytes), layout(layout) {
    const auto getCodeBytes = [&](const CodeMap &map) {
      return map.countStoredBits() / 8 / blockCount;
    };
    addTensor("key_codes", &readkv_blocks::key_codes, false, getCodeBytes(layout.keys));
    addTensor("value_codes", &readkv_blocks::value_codes, false, getCodeBytes(layout.values));
    addTensor("key_scales", &readkv_blocks::key_scales, true, kTokensPerBlock);
    addTensor("value_scales", &readkv_blocks::value_scales, true, kTokensPerBlock);
  }

  /// `spans` is [blockCount, 2], as for readkv_export_blocks.
  void convertToBlocks(int32_t *spans) {
    const int64_t sizes[] = {blockCount, 2};
    exportBlocks(layout, getPageArray(), readkv_dense_array(spans, READKV_I32, 2, sizes), blocks);
  }
  void convertToPage() { importBlocks(layout, blocks, getPageArray()); }

  const int32_t blockCount;
  std::vector<std::byte> page;
  std::vector<Tensor> tensors;

private:
  void addTensor(const char *name, readkv_array readkv_blocks::*member, bool isScales,
                 int64_t headElements) {
    const int64_t blockBytes = layout.heads * headElements * (isScales ? 2 : 1);
    tensors.push_back({name, isScales, headElements, blockBytes,
                       std::vector<std::byte>(blockCount * blockBytes)});
    const int64_t sizes[] = {blockCount, layout.heads, headElements};
    blocks.*member =
        readkv_dense_array(tensors.back().data.data(), isScales ? READKV_I16 : READKV_I8, 3, sizes);
  }

  readkv_array getPageArray() {
    const int64_t sizes[] = {1, layout.pageBytes};
    return readkv_dense_array(page.data(), READKV_I8, 2, sizes);
  }

  const PageLayout &layout;
  readkv_blocks blocks{};
};

/// The part of the positions [start, end) that is in the block at `column`, relative to that block.
std::pair<int32_t, int32_t> clipToBlock(int32_t start, int32_t end, int64_t column) {
  const auto clip = [&](int32_t position) -> int32_t {
    return std::clamp<int64_t>(position - column * kTokensPerBlock, 0, kTokensPerBlock);
  };
  return {clip(start), clip(end)};
}

/// [batch, table width * blocksPerPage]: page * blocksPerPage + the block within the page, or -1.
std::vector<int32_t> expandPageTable(const PageMap &map, int32_t blocksPerPage) {
  std::vector<int32_t> table;
  for (const int32_t page : map.getTable())
    for (int32_t block = 0; block < blocksPerPage; ++block)
      table.push_back(page < 0 ? -1 : page * blocksPerPage + block);
  return table;
}

/// [blockCount, 2]: the smallest range that covers the tokens that any sequence holds in a block.
std::vector<int32_t> computeSpans(const PageMap &map, std::span<const int32_t> table,
                                  int64_t blockCount) {
  std::vector<int32_t> spans(2 * blockCount);
  const size_t width = table.size() / map.getBatch();
  for (size_t entry = 0; entry < table.size(); ++entry) {
    const auto [first, stop] =
        clipToBlock(map.getStarts()[entry / width], map.getEnds()[entry / width], entry % width);
    if (first == stop)
      continue;
    int32_t *span = &spans[2 * int64_t{table[entry]}];
    span[0] = span[1] == 0 ? first : std::min(span[0], first);
    span[1] = std::max(span[1], stop);
  }
  return spans;
}

/// The tensors block_table, starts and ends, validated.
struct BlockTable {
  BlockTable(const SectionReader &reader, int64_t batch, int64_t blockCount)
      : entries(reader.readTensor<int32_t>("block_table", {batch, kAny})),
        starts(reader.readTensor<int32_t>("starts", {batch})),
        ends(reader.readTensor<int32_t>("ends", {batch})), width(entries.size() / batch) {
    const int64_t maxEnd = std::min<int64_t>(width * kTokensPerBlock, READKV_MAX_TOKENS);
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      const int32_t start = starts[sequence], end = ends[sequence];
      require(start >= 0 && start <= end && end <= maxEnd,
              "sequence {} must have 0 <= starts <= ends <= {}, but has {} and {}", sequence,
              maxEnd, start, end);
      for (int64_t column = 0; column < width; ++column) {
        const auto [first, stop] = clipToBlock(start, end, column);
        requireRange<int64_t>("an entry of block_table", getBlock(sequence, column),
                              first < stop ? 0 : -1, blockCount - 1);
      }
    }
  }

  int32_t getBlock(int64_t sequence, int64_t column) const {
    return column < width ? entries[sequence * width + column] : -1;
  }

  std::vector<int32_t> entries, starts, ends;
  int64_t width;
};

/// The index of the page that consists of each list of blocks.
using PagesByBlocks = std::map<std::vector<int32_t>, int32_t>;

/// Entries of the map share a page if they have the same blocks.
PageMap assignPages(const BlockTable &table, int32_t pageTokens, PagesByBlocks &pages) {
  const int32_t blocksPerPage = pageTokens / kTokensPerBlock;
  std::vector<int32_t> starts(table.starts.size()), ends(starts.size());
  for (size_t sequence = 0; sequence < starts.size(); ++sequence) {
    if (const int32_t length = table.ends[sequence] - table.starts[sequence]; length > 0) {
      starts[sequence] = table.starts[sequence] % pageTokens;
      ends[sequence] = starts[sequence] + length;
    }
  }
  return {pageTokens, std::move(starts), std::move(ends), [&](int32_t sequence, int32_t column) {
            const int32_t firstBlock =
                (table.starts[sequence] / pageTokens + column) * blocksPerPage;
            std::vector<int32_t> blocks(blocksPerPage);
            for (int32_t block = 0; block < blocksPerPage; ++block)
              blocks[block] = table.getBlock(sequence, firstBlock + block);
            return pages.try_emplace(std::move(blocks), pages.size()).first->second;
          }};
}

} // namespace

void exportBlockTensors(PageStore &store, const PageLayout &layout, const SectionWriter &writer) {
  const PageMap &map = store.getMap();
  PageBuffer buffer(layout);
  std::vector<int32_t> table = expandPageTable(map, buffer.blockCount);
  // For each block of the pool, its index in the tensors, or -1 if it holds no token.
  std::vector<int32_t> indices(int64_t{map.getPageCount()} * buffer.blockCount);
  std::vector<int32_t> spans = computeSpans(map, table, indices.size());
  int32_t usedCount = 0;
  for (size_t block = 0; block < indices.size(); ++block)
    indices[block] = spans[2 * block + 1] > 0 ? usedCount++ : -1;
  for (int32_t &entry : table)
    entry = entry < 0 ? -1 : indices[entry];
  writer.addTensor("block_table", table, {map.getBatch(), std::ssize(table) / map.getBatch()});
  writer.addTensor("starts", map.getStarts(), {map.getBatch()});
  writer.addTensor("ends", map.getEnds(), {map.getBatch()});

  std::vector<std::byte *> destinations;
  destinations.reserve(buffer.tensors.size());
  for (const PageBuffer::Tensor &tensor : buffer.tensors)
    destinations.push_back(writer.allocateTensor(tensor.name, tensor.getDtype(),
                                                 {usedCount, layout.heads, tensor.headElements}));
  for (int32_t page = 0; page < map.getPageCount(); ++page) {
    const int64_t firstBlock = int64_t{page} * buffer.blockCount;
    store.readPage(page, buffer.page.data());
    buffer.convertToBlocks(&spans[2 * firstBlock]);
    for (int32_t block = 0; block < buffer.blockCount; ++block) {
      if (indices[firstBlock + block] < 0)
        continue;
      for (size_t index = 0; index < destinations.size(); ++index) {
        PageBuffer::Tensor &tensor = buffer.tensors[index];
        destinations[index] =
            std::copy_n(tensor.getBlock(block), tensor.blockBytes, destinations[index]);
      }
    }
  }
}

void importBlockTensors(PageStore &store, const PageLayout &layout, const SectionReader &reader) {
  PageBuffer buffer(layout);
  int64_t blockCount = kAny; // The first tensor determines it.
  for (const PageBuffer::Tensor &tensor : buffer.tensors)
    blockCount = reader
                     .getTensor(tensor.name, tensor.getDtype(),
                                {blockCount, layout.heads, tensor.headElements})
                     .shape[0];
  const BlockTable table(reader, store.getMap().getBatch(), blockCount);
  PagesByBlocks pages;
  store.allocatePages(assignPages(table, layout.pageTokens, pages));
  for (const auto &[blocks, page] : pages) {
    for (PageBuffer::Tensor &tensor : buffer.tensors) {
      for (int32_t block = 0; block < buffer.blockCount; ++block) {
        if (blocks[block] < 0)
          std::fill_n(tensor.getBlock(block), tensor.blockBytes, std::byte{});
        else
          reader.archive.readTensor(reader.getFullName(tensor.name),
                                    blocks[block] * tensor.blockBytes, tensor.getBlock(block),
                                    tensor.blockBytes);
      }
    }
    buffer.convertToPage();
    store.writePage(page, buffer.page.data());
  }
}

} // namespace readkv
