#include "Decompose/AttentionWorkItem.h"
#include "Decompose/Decompositions.h"

namespace mlir::readkv {

void decomposeMerge(Builder &b, MergeAttentionOp op) {
  Value output = op.getOutput();
  int64_t dim = op.getOutput().getType().getDimSize(3);
  Vals coordinates = enterRows(
      b, {createDim(b, output, 0), createDim(b, output, 1), createDim(b, output, 2)}, b.index(0));
  auto sliceVector = [&](Value array) {
    return ArraySlice{array, {coordinates[0], coordinates[1], coordinates[2], b.i32(0)}, {-1, 3}};
  };
  auto sliceScalar = [&](Value array) {
    return ArraySlice{array, {coordinates[0], coordinates[1], coordinates[2]}, {-1, -1}};
  };
  Val first = load(b, sliceVector(op.getFirst()), 1, dim),
      second = load(b, sliceVector(op.getSecond()), 1, dim);
  Vals weights = buildMap(
      b, SmallVector<Reduction>(3, Reduction::None),
      {load(b, sliceScalar(op.getFirstLse()), 1, 1), load(b, sliceScalar(op.getSecondLse()), 1, 1)},
      [](auto &x) {
        auto toBase2 = [](Val lse) { return lse * log2e + zeroOrNaN(max(lse, 0.0)); };
        Val left = toBase2(x[0]), right = toBase2(x[1]);
        // If one part is empty, the other's log-sum-exp is returned exactly.
        Val lse = select(isEqual(x[1], -kInfinity), x[0], logAddExp2(left, right) * ln2);
        return Vals{computeMergeWeight(left, right), computeMergeWeight(right, left),
                    select(isEqual(x[0], -kInfinity), x[1], lse)};
      });
  Val merged = buildElementwise(b, {first, weights[0], second, weights[1]}, [](auto &x) {
    auto scalePart = [&](Val vector, Val weight) {
      return select(isEqual(weight, 0.0), 0.0, vector * weight);
    };
    Val left = scalePart(x[0], x[1]), sum = left + scalePart(x[2], x[3]);
    return sum + zeroOrNaN(sum);
  });
  store(b, merged, sliceVector(output));
  store(b, weights[2], sliceScalar(op.getLse()));
}

} // namespace mlir::readkv
