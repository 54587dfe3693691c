#include "Support/Arrays.h"
#include "Support/Preconditions.h"
#include "Support/Rewrite.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDARRAYS
#include "readkv/Transforms/Passes.h.inc"

namespace {

/// Maps the vectors of a tile to elements of an array.
class ArrayAccess {
public:
  /// `array.flat` holds 16-bit floats as integers, which every CPU can load and store.
  template <typename Op>
  ArrayAccess(Builder &b, Op op, const Tile &tile)
      : array(b, op.getArray()), rows(tile.getRows()), columns(tile.getColumns()), b(b),
        indices(b(op.getIndices())), axes(op.getAxes()), period(op.getPeriod().value_or(0)),
        isColumn(tile.isColumn()) {
    Type element = getElementTypeOrSelf(op.getArray());
    if (element.isF16() || element.isBF16())
      array.flat = b(b.create<UnrealizedConversionCastOp>(
                          MemRefType::get(ShapedType::kDynamic, b.getI16Type()), Value(array.flat))
                         .getResult(0));
  }

  struct Address {
    Val position, isInBounds;
  };
  /// `column` is a scalar or a vector.
  Address computeAddress(Val row, Val column) const {
    Vals elementIndices = indices;
    row = rows.getPosition(row);
    Vals steps{period ? row % period : row, columns.getPosition(column)};
    if (period)
      steps.push_back(row / period);
    for (auto [axis, step] : llvm::zip_equal(axes, steps))
      if (axis >= 0)
        elementIndices[axis] = elementIndices[axis] + step;
    Val isInBounds = array.checkBounds(
        isInRange(column - columns.begin, columns.end - columns.begin), elementIndices);
    return {b.splat(array.getPosition(elementIndices), column.getWidth()), isInBounds};
  }

  /// Calls `contiguous` with a position if the vector at `chunk` is contiguous and in bounds, and
  /// otherwise `scattered`. Independent lanes always take `scattered`, which costs them nothing
  /// extra.
  void dispatch(Val row, Val chunk, function_ref<void(Val)> contiguous,
                function_ref<void(Address)> scattered) const {
    auto byLane = [&] {
      scattered(computeAddress(row, isColumn ? chunk : chunk + b.getLaneIds()));
    };
    if (b.capabilities.hasIndependentLanes || isColumn || axes[1] < 0)
      return byLane();
    Address first = computeAddress(row, chunk),
            last = computeAddress(row, chunk + (b.getLaneCount() - 1));
    b.createIf(
        first.isInBounds & last.isInBounds & isEqual(array.strides[axes[1]], 1),
        [&] { contiguous(first.position); }, byLane);
  }

  Array array;
  Extent rows, columns;

private:
  Builder &b;
  Vals indices;
  ArrayRef<int32_t> axes;
  int64_t period;
  bool isColumn;
};

} // namespace

static void expandLoad(Builder &b, LoadOp op) {
  Tile result = Tile::create(b, op.getType());
  ArrayAccess access(b, op, result);
  Value flat = access.array.flat;
  auto widen = [&](Val stored) {
    return stored.bitcast(op.getArray().getType().getElementType())
        .to(op.getType().getElementType());
  };
  distributeChunks(access.rows, access.columns, [&](Val row, Val chunk) {
    access.dispatch(
        row, chunk,
        [&](Val position) {
          result.store(widen(b.loadVector(flat, position, b.getLaneCount())), row, chunk);
        },
        [&](ArrayAccess::Address address) {
          Val value = widen(b.loadIf(address.isInBounds, flat, address.position, 0));
          result.store(op.getPadding() ? select(address.isInBounds, value, b(op.getPadding()))
                                       : value,
                       row, chunk);
        });
  });
  replaceOp(op, result.getTensor());
}

static Val narrow(Val value, Type type) {
  auto floatType = dyn_cast<FloatType>(type);
  if (!floatType || floatType.isF32())
    return value;
  double largest = APFloat::getLargest(floatType.getFloatSemantics()).convertToDouble();
  return clamp(value, -largest, largest).to(type).bitcast(value.getBuilder().getI16Type());
}

static void expandStore(Builder &b, StoreOp op) {
  Tile source = Tile::get(b, op.getValue());
  ArrayAccess access(b, op, source);
  Value flat = access.array.flat;
  b.createIf(access.array.checkPresence(b.materialize(1, b.getI1Type())), [&] {
    distributeChunks(access.rows, access.columns, [&](Val row, Val chunk) {
      Val value = narrow(source.load(row, chunk), op.getArray().getType().getElementType());
      access.dispatch(
          row, chunk, [&](Val position) { b.store(value, flat, position); },
          [&](ArrayAccess::Address address) {
            b.storeIf(address.isInBounds, value, flat, address.position);
          });
    });
  });
  op.erase();
}

namespace {
struct ExpandArrays : impl::ExpandArraysBase<ExpandArrays> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandLoad);
    rewriteEach(getOperation(), expandStore);
  }
};
} // namespace
} // namespace mlir::readkv
