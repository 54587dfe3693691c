#include "readkv/Dialect/PageLayout.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace mlir::readkv;

static constexpr int kScaleBytes = 2;
static constexpr int kSectorWords = 8;

PageLayout::PageLayout(CodesType codes)
    : cache(codes.getCache()), code(codes.getCode()), keys(codes.isKeys()) {
  LayoutAttr layout = cache.getLayout();
  int bits = codes.getCode().getBits();
  pageTokens = layout.getPageTokens();
  items = keys ? codes.getDim() : pageTokens;
  outputs = keys ? pageTokens : codes.getDim();
  digitBits = keys ? codes.getCode().getRefinementBits() : std::gcd(bits, layout.getValueDigit());
  digits = bits / digitBits;
  words = static_cast<int>(llvm::divideCeil(outputs * digitBits, 32));
  swizzle = keys ? layout.getSwizzle() : 1;
  itemMajor = layout.getItemMajor();
  blocks = layout.getBlocks();
}

PageLayout PageLayout::getSideLayout(Side side) const {
  return PageLayout(CodesType::get(cache.getContext(), side, cache));
}

int64_t PageLayout::getPageBytes(CacheType cache) {
  return cache.getHeads() *
         PageLayout(CodesType::get(cache.getContext(), Side::Keys, cache)).getHeadStride();
}

std::string PageLayout::getId(CacheType cache) {
  LayoutAttr layout = cache.getLayout();
  return llvm::formatv("{10}-h{0}-k{1}x{2}{11}-v{3}x{4}-p{5}-d{6}-b{7}{8}-s{9}", cache.getHeads(),
                       cache.getKeyDim(), cache.getKeys().getBits(), cache.getValueDim(),
                       cache.getValues().getBits(), layout.getPageTokens(), layout.getValueDigit(),
                       layout.getBlocks(), layout.getItemMajor() ? "-items" : "-planes",
                       layout.getSwizzle(), stringifyCodeKind(cache.getCodeKind()),
                       cache.getKeys().getCompact() ? "c" : "");
}

int64_t PageLayout::getHeadStride() const {
  return getSideLayout(Side::Values).getScalesOffset() + kScaleBytes * pageTokens;
}

int64_t PageLayout::getPlanesOffset() const {
  return keys ? 0 : getSideLayout(Side::Keys).getPlaneBytes();
}

int64_t PageLayout::getScalesOffset() const {
  return getSideLayout(Side::Keys).getPlaneBytes() + getSideLayout(Side::Values).getPlaneBytes() +
         (keys ? 0 : kScaleBytes * pageTokens);
}

int64_t PageLayout::getItemStride() const {
  return itemMajor ? digits * getDigitBytes() : getDigitBytes();
}

int64_t PageLayout::getDigitOffset(int digit) const {
  int64_t offset = 0;
  for (int earlier = 0; earlier < digit; ++earlier)
    offset += (itemMajor ? 1 : getStoredItems(earlier)) * getDigitBytes();
  return offset;
}

int PageLayout::getSliceWords() const { return itemMajor ? kSectorWords : 4 * blocks; }
