#include "Shapes.h"

using namespace mlir;
using namespace mlir::readkv;

bool readkv::spansTokens(Type type) {
  auto matrix = dyn_cast<RankedTensorType>(type);
  return matrix && matrix.getRank() == 2 && !matrix.hasStaticShape();
}

static std::string formatSize(int64_t size) {
  return size == kAnySize ? "*" : size == kTokens ? "?" : std::to_string(size);
}

LogicalResult readkv::checkShapes(Operation *op, ArrayRef<ExpectedShape> expected) {
  for (const auto &[name, value, sizes] : expected) {
    if (!value)
      continue;
    auto matches = [](int64_t expectedSize, int64_t actualSize) {
      return expectedSize == kAnySize || expectedSize == actualSize;
    };
    if (!llvm::all_of_zip(sizes, cast<ShapedType>(value.getType()).getShape(), matches))
      return op->emitOpError() << "expects " << name << " of shape "
                               << llvm::join(llvm::map_to_vector(sizes, formatSize), "x")
                               << ", but got " << value.getType();
  }
  return success();
}

LogicalResult readkv::checkMatrices(Operation *op, StringRef name, Value matrices, int64_t heads,
                                    int64_t dim) {
  if (!cast<MemRefType>(matrices.getType()).getLayout().isIdentity())
    return op->emitOpError() << "expects dense " << name << ", but got " << matrices.getType();
  return checkShapes(op, {{name, matrices, {heads, dim, dim}}});
}
