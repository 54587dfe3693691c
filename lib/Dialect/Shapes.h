// Shape checks that the op verifiers share.
#ifndef READKV_LIB_DIALECT_SHAPES_H
#define READKV_LIB_DIALECT_SHAPES_H

#include "readkv/Dialect/ReadKV.h"

namespace mlir::readkv {

/// Matches any size in an expected shape.
constexpr int64_t kAnySize = -1;

struct ExpectedShape {
  StringRef name;
  Value value; ///< An absent operand passes.
  SmallVector<int64_t, 4> sizes;
};

/// Reports the first value whose shape differs from the expected one.
LogicalResult checkShapes(Operation *op, ArrayRef<ExpectedShape> expected);

/// Checks that `matrices` is a dense [heads, dim, dim].
LogicalResult checkMatrices(Operation *op, StringRef name, Value matrices, int64_t heads,
                            int64_t dim);

inline int64_t getDimSize(Value value, int dimension) {
  return cast<ShapedType>(value.getType()).getDimSize(dimension);
}

} // namespace mlir::readkv

#endif // READKV_LIB_DIALECT_SHAPES_H
