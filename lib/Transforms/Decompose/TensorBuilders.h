// Builders for the tensor ops that the decompositions create.
#ifndef READKV_TRANSFORMS_DECOMPOSE_TENSORBUILDERS_H
#define READKV_TRANSFORMS_DECOMPOSE_TENSORBUILDERS_H

#include "Support/Maps.h"

namespace mlir::readkv {

/// Creates a `readkv.rows`, moves the insertion point into it, and returns its coordinates.
Vals enterRows(Builder &b, ArrayRef<Value> sizes, Value maxTokens, bool floating = false,
               bool interleaved = false);

inline Val createDim(Builder &b, Value array, int64_t index) {
  return b.make<memref::DimOp>(array, index);
}

inline Type getMatrixType(Builder &b, int64_t rows, int64_t columns, Type element = {}) {
  return RankedTensorType::get({rows, columns}, element ? element : b.getF32Type());
}

/// The location of a matrix in an array, as for `readkv.load`.
struct ArraySlice {
  Value array;
  SmallVector<Value, 4> origin;
  SmallVector<int32_t, 3> axes;
  int period = 0;
};

Val load(Builder &b, const ArraySlice &slice, int64_t rows, int64_t columns, Value padding = {});
/// Does nothing if `slice.array` is null.
void store(Builder &b, Value matrix, const ArraySlice &slice);
/// A matrix with `element` everywhere.
Val buildFill(Builder &b, Val element, int64_t rows, int64_t columns);

/// The positions of a sequence's tokens in the cache.
struct SequenceExtent {
  SequenceExtent(Builder &b, Value cache, Val sequence);
  Val start, length, valid;
};

/// The keys or values of one head of `sequence`, or if that is null, of the entire page pool.
struct CacheHead {
  CacheHead(Builder &b, Value cache, Side side, Val sequence, Val head);

  Val loadMean(Value means) const;
  Val project(Val vectors, Value matrices) const;
  Val loadScales(int64_t rows, int64_t columns) const;
  /// If `depths` is null, all stored bits are read.
  Val readPrefixes(Val depths) const;

  Builder &b;
  CodesType type;
  Val codes, head;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_DECOMPOSE_TENSORBUILDERS_H
