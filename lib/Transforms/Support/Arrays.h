// The caller's memory: strided arrays, and the pages of a cache.
#ifndef READKV_TRANSFORMS_SUPPORT_ARRAYS_H
#define READKV_TRANSFORMS_SUPPORT_ARRAYS_H

#include "Support/Rewrite.h"
#include "Support/Tiles.h"
#include "readkv/Dialect/PageLayout.h"

namespace mlir::readkv {

/// A strided memref viewed as a flat one, with its offset, sizes and strides in i64.
struct Array {
  Array(Builder &b, Value memref);

  /// The index in `flat` of the element at `indices`, any of which may be a vector.
  Val getPosition(ArrayRef<Val> indices) const;

  /// `condition`, and that each of `indices` is in range.
  Val checkBounds(Val condition, ArrayRef<Val> indices) const;
  /// `condition`, and that the array has elements. An absent argument has none.
  Val checkPresence(Val condition) const;

  Val flat, offset;
  Vals sizes, strides;
};

/// The pages that a `readkv.codes` or `readkv.slots` refers to.
class Pages {
public:
  Pages(Builder &b, Value codes);

  struct Location {
    Val headOffset; ///< The byte offset, in the page pool, of this head's part of the page.
    Val valid;      ///< If the page index is out of range, `headOffset` is in page 0.
  };
  /// The page that holds the token at `position`, which may be a vector.
  Location locate(Val position) const;
  /// Two buffers with the location of each page of the current tile, with `byteOffset` added. Pages
  /// past the tile's end repeat its last page.
  Location locateTilePages(int64_t byteOffset) const;

  /// The page pool as an array of `element`.
  Val getPagePool(Type element) const;

  /// Calls `body` with the live tokens in page `page` of the current tile, if there are any.
  void ifPageIsLive(Val page, function_ref<void(const Extent &)> body) const;
  /// The number of pages that a tile overlaps.
  int64_t countPagesInTile() const;

  /// Whether positions are slots, in which case other work items may write to the same page.
  bool usesSlots() const { return !sequence; }

  PageLayout layout;

private:
  Builder &b;
  Val sequence, head;
  CacheOp cache;
  Array pages, table;
};

/// Token scales as float32, from their stored `bits`. Those of an invalid page are NaN.
Val convertScales(Val bits, Val isValid);

/// The op that defines the `prefixes` operand of `op`.
template <typename Op>
PrefixReadOp getPrefixRead(Op op) {
  return op.getPrefixes().template getDefiningOp<PrefixReadOp>();
}

/// Replaces `op` by `results`, and erases its `readkv.prefix_read` if that has no other user.
template <typename Op>
void replacePrefixUser(Op op, ArrayRef<Value> results) {
  PrefixReadOp read = getPrefixRead(op);
  replaceOp(op, results);
  if (read->use_empty())
    read.erase();
}

/// Moves the insertion point before the enclosing `readkv.splits` if the weights and depths of `op`
/// are the same in all splits.
void hoistIfSharedBySplits(Builder &b, PrefixDotOp op);
void hoistIfSharedBySplits(Builder &b, RefineOp op);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_ARRAYS_H
