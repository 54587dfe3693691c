#include "Support/TokenKeys.h"

#include "Support/Centroids.h"

namespace mlir::readkv {

/// The number of tokens that share one field of a word.
static constexpr int kWordTokens = 4;

/// Dequantizes the keys of the four tokens from `position` into the rows of `keys` from `row`.
static void dequantizeWord(Builder &b, const Pages &pages, CodeAttr code, Val depths, Val position,
                           const Tile &keys, Val row) {
  const PageLayout &layout = pages.layout;
  Val pagePool = pages.getPagePool(b.getI32Type()), output = position % layout.pageTokens;
  Val field = output / layout.getDigitBytes(),
      word = layout.getStoredWord(output % layout.getDigitBytes() / 4);
  Val first =
      (pages.locate(position).headOffset + layout.getPlanesOffset()) / 4 + word.to(b.getI64Type());
  Extent channels = keys.getColumns();
  int laneCount = b.getLaneCount();
  struct Prefixes {
    Val codes, depths;
  };
  auto loadPrefixes = [&](Val chunk) {
    Val channel = min(channels.getIndices(chunk), layout.items - 1);
    Val offsets = channel * (layout.getItemStride() / 4), depth = b.i32(code.getBits());
    if (depths)
      depth = clamp(b.loadVector(depths, chunk, laneCount).to(b.getI32Type()), 0, depth) &
              -layout.digitBits;
    depth = min(depth, getStoredDepth(code, layout.items, channel));
    Val codes = b.i32(0);
    for (int digit = 0; digit < layout.digits; ++digit) {
      // A digit beyond the depth repeats the first one, since a mask would serialize the loads.
      Val digitOffset = b.i32(layout.getDigitOffset(digit) / 4);
      if (depths || layout.getStoredItems(digit) < layout.items)
        digitOffset = select(depth > digit * layout.digitBits, digitOffset, 0);
      codes =
          layout.appendDigit(codes, b.gather(pagePool, first, offsets + digitOffset), field, digit);
    }
    return Prefixes{codes, depth};
  };
  int64_t batch = b.capabilities.batchesLoads
                      ? std::gcd<int64_t>(llvm::divideCeil(channels.capacity, laneCount), 4)
                      : 1;
  b.createFor(0, channels.end, batch * laneCount, [&](Val firstChunk) {
    auto chunks = llvm::map_to_vector(llvm::seq(batch), [&](int64_t index) {
      return loadPrefixes(firstChunk + index * laneCount);
    });
    for (auto [index, chunk] : llvm::enumerate(chunks))
      for (int token = 0; token < kWordTokens; ++token) {
        Val prefixes = (chunk.codes >> 8 * token & 255) >> (code.getBits() - chunk.depths);
        keys.store(dequantizePrefixes(code, prefixes, chunk.depths), row + token,
                   firstChunk + index * laneCount);
      }
  });
}

void multiplyTokenKeys(Builder &b, const Pages &pages, CodeAttr code, const Tile &weights,
                       Value depths, const Extent &tokens, const Tile &dots, Val firstIndex) {
  Extent channels = weights.getColumns();
  Val first = tokens.begin & -kWordTokens,
      depthBuffer = depths ? Tile::get(b, depths).buffer : Val();
  int subgroups = b.schedule.getSubgroups();
  Tile keys = Tile::create(
      b, RankedTensorType::get({subgroups * kWordTokens, channels.capacity}, b.getF32Type()));
  Val wordCount = select(tokens.begin < tokens.end, ceilDiv(tokens.end - first, kWordTokens), 0);
  b.createSubgroupFor(wordCount, [&](Val job) {
    Val firstToken = first + job * kWordTokens, row = job % subgroups * kWordTokens;
    dequantizeWord(b, pages, code, depthBuffer, tokens.getPosition(firstToken), keys, row);
    b.createFor(0, weights.getRows().end, 1, [&](Val head) {
      Vals zeros(kWordTokens, channels.splat(b.f32(0)));
      Vals sums = channels.foldChunks(zeros, [&](Val chunk, Vals partials) {
        Val weight = channels.selectLive(chunk, weights.load(head, chunk), 0.0);
        for (auto [token, partial] : llvm::enumerate(partials))
          partial = fma(weight, keys.load(row + token, chunk), partial);
        return partials;
      });
      for (auto [token, sum] : llvm::enumerate(sums))
        b.storeIf(isInRange(firstToken + token - tokens.begin, tokens.end - tokens.begin),
                  reduceSum(sum), dots.buffer,
                  dots.getOffset(head, firstToken + token - firstIndex));
    });
  });
}

void multiplyLatestKeys(Builder &b, PrefixDotOp op, const Pages &pages, const Tile &dots) {
  if (!op.getLatest())
    return;
  Tile weights = Tile::get(b, op.getWeights());
  Val first = b(op->getParentOfType<RowsOp>().getSpan().getEnd()) - max(b(op.getLatest()), 0);
  Extent tokens = dots.getColumns();
  tokens.begin = clamp(tokens.findIndex(first), tokens.begin, max(tokens.end, tokens.begin));
  CodeAttr code = op.getPrefixes().getType().getCodes().getCode();
  multiplyTokenKeys(b, pages, code, weights, Value(), tokens, dots, b.i32(0));
}

} // namespace mlir::readkv
