#include "Support/Centroids.h"

namespace mlir::readkv {

Val dequantizePrefixes(CodeAttr code, Val prefixes, Val depth) {
  Builder &b = prefixes.getBuilder();
  if (code.isUniform()) {
    Val halfCell = ((127 - depth) << 23).bitcast(b.getF32Type());
    Val unit = select(isEqual(depth, 2), halfCell * CodeTables::kSingleDigitGain, halfCell);
    return (2 * prefixes + 1 - (1 << depth)).to(b.getF32Type()) * unit;
  }
  SmallVector<float> entries{0}; // A prefix of t bits is at 2^t + prefix.
  for (int bits = 0; bits <= CodeTables::kMaxBits; ++bits)
    for (int prefix = 0; prefix < 1 << bits; ++prefix)
      entries.push_back(static_cast<float>(code.getTables().getCentroid(bits, prefix)));
  return b.load(b.getOrCreateTable<float>("centroids", b.getF32Type(), entries),
                (1 << depth) + prefixes);
}

Val getStoredDepth(CodeAttr code, int itemCount, Val item) {
  Val stored = item.getBuilder().i32(code.getBits());
  for (int depth = code.getBits() - 2; code.getCompact() && depth >= 0; depth -= 2)
    if (int deeperCount = code.countItemsDeeperThan(depth, itemCount); deeperCount < itemCount)
      stored = select(item < deeperCount, stored, depth);
  return stored;
}

} // namespace mlir::readkv
