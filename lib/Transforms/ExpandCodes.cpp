#include "Support/Arrays.h"
#include "Support/Centroids.h"
#include "Support/Maps.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDCODES
#include "readkv/Transforms/Passes.h.inc"

/// The index of the scale of the tile's token `token`, with the page pool viewed as 16-bit
/// elements.
static Val getScaleIndex(const Pages &pages, Val headOffset, const Extent &tokens, Val token) {
  int pageTokens = pages.layout.pageTokens;
  Val indexInPage =
      (tokens.capacity % pageTokens == 0 ? token : tokens.getPosition(token)) % pageTokens;
  return (headOffset + pages.layout.getScalesOffset()) / 2 + indexInPage.to(headOffset.getType());
}

static void expandScales(Builder &b, ScalesOp op) {
  Pages pages(b, op.getCodes());
  Tile result = Tile::create(b, op.getType());
  Val pagePool = pages.getPagePool(b.getI16Type());
  Extent tokens = Extent::get(b, kTokens).widen();
  // Whole pages are loaded, since a loop with a constant trip count needs less code.
  int pageTokens = std::min(pages.layout.pageTokens, b.schedule.getTileTokens());
  int64_t pageCount = pages.countPagesInTile();
  int64_t batch = b.capabilities.batchesLoads ? std::gcd<int64_t>(pageCount, 4) : 1;
  Pages::Location table = pages.locateTilePages(0);
  b.createSubgroupFor(pageCount / batch, [&](Val job) {
    Val first = job * batch * pageTokens;
    b.createIf(max(tokens.begin, first) < min(tokens.end, first + batch * pageTokens), [&] {
      b.createFor(0, pageTokens, tokens.width, [&](Val chunk) {
        auto scales = llvm::map_to_vector(llvm::seq(batch), [&](int64_t page) {
          Val headOffset = b.load(table.headOffset, job * batch + page);
          Val start = getScaleIndex(pages, headOffset, tokens, first + page * pageTokens);
          return b.loadVector(pagePool, start + chunk.to(b.getI64Type()), tokens.width);
        });
        for (auto [page, bits] : llvm::enumerate(scales)) {
          Val isValid = b.load(table.valid, job * batch + page) > 0;
          b.store(convertScales(bits, isValid), result.buffer, first + page * pageTokens + chunk);
        }
      });
    });
  });
  replaceOp(op, result.getTensor());
}

static void encodeUniform(Builder &b, EncodeOp op) {
  Tile input = Tile::get(b, op.getInput()).widen(), result = Tile::create(b, op.getType()).widen();
  double halfRange = 1 << (op.getCode().getBits() - 1);
  distributeChunks(input.getRows(), input.getColumns(), [&](Val row, Val chunk) {
    // In this order of operands, NaN becomes 0.
    Val cell = min(max(0.0, fma(input.load(row, chunk), halfRange, halfRange)), 2 * halfRange - 1);
    result.store(cell.to(b.getI32Type()).to(b.getI8Type()), row, chunk);
  });
  replaceOp(op, result.getTensor());
}

/// No cell is narrower than a bin of 1/128, so one lookup and one carry find a magnitude's cell.
static void encodeLloyd(Builder &b, EncodeOp op) {
  constexpr int kBinBits = 16, kBinSize = 1 << kBinBits, kBins = 576;
  constexpr double kSteps = 128.0 * kBinSize;
  const std::vector<double> &edges = op.getCode().getTables().getEdges();
  SmallVector<int32_t> entries;
  for (int bin = 0; bin < kBins; ++bin) {
    auto next = llvm::upper_bound(edges, bin * kBinSize / kSteps);
    double toEdge = next == edges.end() ? kBinSize : std::ceil(*next * kSteps) - bin * kBinSize;
    int cell = static_cast<int>(next - edges.begin()) - 1;
    entries.push_back((cell + 1) * kBinSize - static_cast<int>(std::min<double>(toEdge, kBinSize)));
  }
  Val table = b.getOrCreateTable<int32_t>("cells", b.getI32Type(), entries);

  Tile input = Tile::get(b, op.getInput()).widen(), result = Tile::create(b, op.getType()).widen();
  Extent rows = input.getRows(), columns = input.getColumns();
  auto loadFixedPoint = [&](Val row, Val chunk) {
    return min((kBins - 1.0) * kBinSize, abs(input.load(row, chunk)) * kSteps).to(b.getI32Type());
  };
  // A CPU gathers faster if the indices are in memory.
  int64_t capacity = llvm::alignTo(columns.capacity, columns.width);
  Val bins = b.capabilities.hasIndependentLanes ? Val() : b.createBuffer(capacity, b.getI32Type());
  b.createSubgroupFor(rows.end - rows.begin, [&](Val job) {
    Val row = rows.begin + job;
    if (bins)
      b.createFor(columns.getFirstChunk(), columns.end, columns.width,
                  [&](Val chunk) { b.store(loadFixedPoint(row, chunk) >> kBinBits, bins, chunk); });
    b.createFor(columns.getFirstChunk(), columns.end, columns.width, [&](Val chunk) {
      Val steps = loadFixedPoint(row, chunk);
      Val entries =
          b.load(table, bins ? b.loadVector(bins, chunk, columns.width) : steps >> kBinBits);
      Val cell = (entries + (steps & (kBinSize - 1))) >> kBinBits;
      Val path = select(input.load(row, chunk) < 0.0, cell | 1 << (CodeTables::kMaxBits - 1), cell);
      result.store((path >> (CodeTables::kMaxBits - op.getCode().getBits())).to(b.getI8Type()), row,
                   chunk);
    });
  });
  replaceOp(op, result.getTensor());
}

static void expandEncode(Builder &b, EncodeOp op) {
  (op.getCode().isUniform() ? encodeUniform : encodeLloyd)(b, op);
}

namespace {

/// One vector of the stored words that hold the current tile's tokens, in every digit.
class StoredWords {
public:
  /// Calls `body` for each such vector, distributed over the subgroups.
  static void forEach(Builder &b, const Pages &pages, Val headOffset,
                      function_ref<void(const StoredWords &)> body) {
    const PageLayout &layout = pages.layout;
    Extent tokens = Extent::get(b, kTokens);
    Extent flat = layout.isKeys()
                      ? Extent::get(b, layout.items * layout.words)
                      : Extent::getRange(tokens.begin * layout.words, tokens.end * layout.words);
    flat.hasFullMasks |= layout.words % b.getLaneCount() == 0;
    flat.distributeChunks([&](Val chunk) { body(StoredWords(b, pages, headOffset, flat, chunk)); });
  }

  Vals loadAll() const {
    return llvm::map_to_vector<3>(llvm::seq(layout.digits), [&](int digit) {
      return b.loadIf(isStored(digit), pagePool, getAddress(digit), 0);
    });
  }
  void store(Val bits, int digit) const {
    b.storeIf(isStored(digit), bits, pagePool, getAddress(digit));
  }

  void xorAtomically(Val bits, int digit) const {
    Val addresses = getAddress(digit);
    b.create<AtomicXorOp>(pagePool,
                          addresses.getWidth() ? addresses
                                               : addresses + b.getLaneIds().to(addresses.getType()),
                          select(isStored(digit), bits, 0));
  }

  /// The fields of a byte that lie in the tile: one for keys, and all for values.
  Vals getFields() const {
    if (layout.isKeys())
      return {indexInPage / layout.getDigitBytes()};
    return llvm::map_to_vector<3>(llvm::seq(layout.getFieldsPerByte()),
                                  [&](int q) { return b.i32(q); });
  }

  struct CodeLocation {
    Val token, channel, isValid;
  };
  /// The token and channel of the code in field `field` of byte `byte` of each word.
  CodeLocation locateCode(Val field, int byte) const {
    Val output = layout.getLogicalWord(word) * 4 + byte;
    if (layout.isKeys())
      return {output, item, live};
    output = output + field * layout.getDigitBytes();
    bool isPadded = layout.getDigitBytes() * layout.getFieldsPerByte() > layout.outputs;
    return {item, output, isPadded ? live & (output < layout.outputs) : live};
  }

  Val item; ///< A channel, or a token of the tile.

private:
  StoredWords(Builder &b, const Pages &pages, Val headOffset, const Extent &flat, Val chunk)
      : b(b), layout(pages.layout), pagePool(pages.getPagePool(b.getI32Type())),
        live(flat.getMask(chunk)), indexInPage(Extent::get(b, kTokens).origin % layout.pageTokens) {
    bool isInOneItem = layout.words % b.getLaneCount() == 0;
    Val position = isInOneItem ? chunk : chunk + b.getLaneIds();
    item = position / layout.words;
    word = position % layout.words;
    // A vector within one item, or over adjacent items, is contiguous in memory.
    Val offset = layout.getItemStride() == layout.getDigitBytes()
                     ? chunk
                     : item * (layout.getItemStride() / 4) + word;
    if (!layout.isKeys())
      offset = offset + indexInPage * (layout.getItemStride() / 4);
    address = (headOffset + layout.getPlanesOffset()) / 4 + offset.to(b.getI64Type());
    if (isInOneItem)
      word = word + b.getLaneIds();
  }

  Val getAddress(int digit) const { return address + layout.getDigitOffset(digit) / 4; }
  Val isStored(int digit) const {
    int storedItems = layout.getStoredItems(digit);
    return storedItems < layout.items ? live & (item < storedItems) : live;
  }

  Builder &b;
  const PageLayout &layout;
  Val pagePool, live, indexInPage, word, address;
};

/// A tile of codes, four per word: adjacent channels for values, and adjacent tokens for keys.
class CodeWords {
public:
  CodeWords(Builder &b, const Tile &codes, const PageLayout &layout) : b(b), keys(layout.isKeys()) {
    if (!keys) {
      stride = codes.rowStride / 4;
      words =
          b.make<memref::ViewOp>(MemRefType::get(ShapedType::kDynamic, b.getI32Type()),
                                 codes.buffer, b.index(0), Value(b.index(codes.splitStride / 4)));
      return;
    }
    Extent tokens = codes.getRows(), channels = codes.getColumns(), quads = tokens;
    quads.begin = tokens.begin / 4, quads.end = ceilDiv(tokens.end, 4), quads.capacity /= 4;
    stride = llvm::alignTo(channels.capacity, b.getLaneCount()) + 1;
    words = b.createBuffer(quads.capacity * stride, b.getI32Type());
    distributeChunks(quads, channels, [&](Val quad, Val chunk) {
      Val packedCodes = b.i32(0);
      for (int byte = 0; byte < 4; ++byte)
        packedCodes = packedCodes | (codes.load(4 * quad + byte, chunk).to(b.getI32Type()) & 255)
                                        << 8 * byte;
      b.store(packedCodes, words, quad * stride + chunk);
    });
  }

  /// The codes in one field of each stored word's four bytes.
  Val loadCodes(const StoredWords &stored, Val field) const {
    auto [token, channel, isValid] = stored.locateCode(field, 0);
    return b.loadIf(isValid, words,
                    keys ? token / 4 * stride + channel : token * stride + channel / 4, 0);
  }

private:
  Builder &b;
  bool keys;
  int64_t stride;
  Val words;
};

} // namespace

static Val extractDigit(const PageLayout &layout, Val fourCodes, Val field, int digit) {
  Val bits = fourCodes >> (layout.digits - 1 - digit) * layout.digitBits & layout.getDigitMask();
  return bits << layout.getFieldShift(field, digit);
}

static void writeValues(Builder &b, const Pages &pages, const CodeWords &codes,
                        const StoredWords &words) {
  Vals digits(pages.layout.digits, b.i32(0));
  for (Val field : words.getFields()) {
    Val fourCodes = codes.loadCodes(words, field);
    for (auto [digit, bits] : llvm::enumerate(digits))
      bits = bits | extractDigit(pages.layout, fourCodes, field, digit);
  }
  for (auto [digit, bits] : llvm::enumerate(digits))
    words.store(bits, digit);
}

/// A key word also holds other tokens, so only the new tokens' bits may change. Unless this split
/// owns the page, other splits may update the word concurrently.
static void writeKeys(Builder &b, const Pages &pages, const CodeWords &codes,
                      const StoredWords &words) {
  Extent tokens = Extent::get(b, kTokens);
  Val field = words.getFields()[0], first = words.locateCode(field, 0).token;
  auto getMaskBefore = [&](Val token) { // Two shifts, since one cannot clear a word.
    Val half = (4 - clamp(token - first, 0, 4)) * 4;
    return pages.layout.getDigitMask() >> half >> half;
  };
  Val isNew = getMaskBefore(tokens.end) ^ getMaskBefore(tokens.begin);
  b.createIf(reduceMax(isNew) > 0, [&] {
    Val fourCodes = codes.loadCodes(words, field);
    // Planes are a multiple of 4 KiB apart, so a load after a store would stall on 4K aliasing.
    for (auto [digit, oldBits] : llvm::enumerate(words.loadAll())) {
      Val newBits = extractDigit(pages.layout, fourCodes, field, digit);
      Val changes = (oldBits ^ newBits) & isNew << pages.layout.getFieldShift(field, digit);
      if (pages.usesSlots() || b.schedule.getSplitTokens() % pages.layout.pageTokens != 0)
        words.xorAtomically(changes, digit);
      else
        words.store(oldBits ^ changes, digit);
    }
  });
}

static void expandWrite(Builder &b, WriteOp op) {
  Pages pages(b, op.getCodes());
  Tile codes = Tile::get(b, op.getEncoded()), scales = Tile::get(b, op.getScales());
  Extent tokens = Extent::get(b, kTokens);
  Pages::Location location = pages.locate(tokens.origin);
  Val pagePool = pages.getPagePool(b.getI16Type());
  b.createIf(location.valid, [&] {
    tokens.distributeChunks([&](Val chunk) {
      Val scale = b.loadVector(scales.buffer, chunk, b.getLaneCount()).to(b.getBF16Type());
      b.storeIf(tokens.getMask(chunk), scale.bitcast(b.getI16Type()), pagePool,
                getScaleIndex(pages, location.headOffset, tokens, chunk));
    });
    CodeWords codeWords(b, codes, pages.layout);
    StoredWords::forEach(b, pages, location.headOffset, [&](const StoredWords &words) {
      (pages.layout.isKeys() ? writeKeys : writeValues)(b, pages, codeWords, words);
    });
  });
  op.erase();
}

static void expandDecode(Builder &b, DecodeOp op) {
  PrefixReadOp read = getPrefixRead(op);
  CodeAttr code = read.getCodes().getType().getCode();
  Pages pages(b, read.getCodes());
  const PageLayout &layout = pages.layout;
  Tile result = Tile::create(b, op.getType());
  Val headOffset = pages.locate(Extent::get(b, kTokens).origin).headOffset;
  StoredWords::forEach(b, pages, headOffset, [&](const StoredWords &words) {
    Val depth = b.i32(code.getBits());
    if (read.getDepths()) {
      Tile depths = Tile::get(b, read.getDepths());
      Val requestedDepth = b.load(depths.buffer, min(words.item, depths.getColumns().capacity - 1));
      depth = clamp(requestedDepth.to(b.getI32Type()), 0, depth);
    }
    Vals digits = words.loadAll();
    for (Val field : words.getFields()) {
      Val fourCodes = b.i32(0);
      for (auto [digit, bits] : llvm::enumerate(digits))
        fourCodes = layout.appendDigit(fourCodes, bits, field, digit);
      for (int byte = 0; byte < 4; ++byte) {
        auto [token, channel, isValid] = words.locateCode(field, byte);
        Val prefix = (fourCodes >> 8 * byte & 255) >> (code.getBits() - depth);
        b.storeIf(isValid, dequantizePrefixes(code, prefix, depth), result.buffer,
                  result.getOffset(token, channel));
      }
    }
  });
  replacePrefixUser(op, result.getTensor());
}

namespace {
struct ExpandCodes : impl::ExpandCodesBase<ExpandCodes> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandScales);
    rewriteEach(getOperation(), expandEncode);
    rewriteEach(getOperation(), expandWrite);
    rewriteEach(getOperation(), expandDecode);
  }
};
} // namespace
} // namespace mlir::readkv
