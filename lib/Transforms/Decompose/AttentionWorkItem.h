// The parts of `readkv.attention` that all readers share: the span, logits, output and reported
// depths.
#ifndef READKV_TRANSFORMS_DECOMPOSE_ATTENTIONWORKITEM_H
#define READKV_TRANSFORMS_DECOMPOSE_ATTENTIONWORKITEM_H

#include "Decompose/TensorBuilders.h"

#include <numbers>

namespace mlir::readkv {

using std::numbers::ln2;
using std::numbers::log2e;

/// The fraction of the softmax mass in one of two token sets, given their base-2 log-sum-exps.
Val computeMergeWeight(Val lse, Val otherLse);
Val logAddExp2(Val first, Val second);

/// Converts infinity to NaN, so that an overflow does not become a weight of 0 or the soft cap.
inline Val flagOverflow(Val logit) { return fma(logit, 0.0, logit); }

/// The tokens that the columns of a tensor represent.
struct TokenColumns {
  int64_t count;
  Val first; ///< The position of column 0. Null for `?`, whose columns are positions.
  Val mask;  ///< Null if the op has none.
};

/// One KV head's attention for a block of query tokens, usually one. A matrix has a row for each
/// query head of each of those tokens.
class AttentionWorkItem {
protected:
  /// Creates the `readkv.rows` and its span, and moves the insertion point into it.
  AttentionWorkItem(Builder &b, AttentionOp op, bool interleaved);

  CacheHead selectHead(Side side) { return {b, op.getCache(), side, sequence, head}; }
  Val loadQueries() {
    return load(b, sliceQueries(op.getQueries(), 3), rowCount, cache.getKeyDim());
  }
  /// An array's element for each query head, as a column.
  Val loadPerHead(Value array, double absent) const;
  /// The queries' products with the key mean, plus `nanFlags`.
  Val multiplyKeyMean(const CacheHead &keys, Val queries, Val nanFlags);

  TokenColumns selectTokens(int64_t count = kTokens, Val first = {});
  /// A map whose body may call `isVisible`.
  Vals mapVisible(const TokenColumns &tokens, ArrayRef<Reduction> kinds, SmallVector<Value> inputs,
                  function_ref<Vals(const Elements &)> body);
  Val isVisible(const TokenColumns &tokens, const Elements &x) const;
  Val isInWindow(Val distance) const;
  /// With a mask, a `1 x tokens` tensor that is positive for the tokens that any head sees.
  Val findVisibleTokens(const TokenColumns &tokens);

  /// The factor from dot products to base-2 logits.
  Val getLogitScale() { return b(op.getScale()) * log2e; }
  /// Base-2 logits, which are -inf for hidden tokens. `computeLogit` receives the elements of
  /// `inputs`, and returns the logit before the soft cap and ALiBi.
  Val computeLogits(const TokenColumns &tokens, SmallVector<Value> inputs,
                    function_ref<Val(const Elements &)> computeLogit);
  /// The fraction of each head's attention that goes to the tokens, and not to its sink.
  Val computeTokenShare(Val tokensLse) { return mapWithSinks(tokensLse, computeMergeWeight); }
  /// Applies the value basis and mean, and stores the output and its log-sum-exp.
  void storeOutput(const CacheHead &values, Val codeMean, Val tokensLse);

  /// The mean and the log-sum-exp of the span, from those of the splits.
  std::pair<Val, Val> mergeMeans(Val means, Val lses);
  Val sumSplits(Val stack) {
    return b.make<MergeOp>(getMatrixType(b, 1, 1), Reduction::Sum, stack);
  }
  Val toInteger(Val tensor) { return b.make<ScalarOp>(b.getF32Type(), tensor).to(b.getI32Type()); }
  Val toFloat(Val count) { return count.to(b.getF32Type()); }

  void reportDepths(Val depths, Value array);
  void reportMeanDepth(CodesType codes, Val meanDepth);

  Builder &b;
  AttentionOp op;
  CacheType cache;
  int queryBlock, groupSize, rowCount;
  Val batchIndex, query, head, zero; ///< Coordinates in the arrays.
  Val sequenceStart;                 ///< The position of the oldest token.
  Val position;                      ///< Of the first query.
  Val spanBegin, spanEnd, spanLength;

private:
  void findSpan(Val queryTokens);
  /// In a `[batch, query heads, n]` array, or one with a last dimension for the columns.
  ArraySlice sliceQueries(Value array, int32_t columnAxis, Val firstColumn = {}) const;
  /// The position of the query of row `x.row`, minus that of the token in column `x.column`.
  Val getDistance(const TokenColumns &tokens, const Elements &x) const;
  /// A map of the tokens' and the sink's base-2 log-sum-exps, for each head.
  Val mapWithSinks(Val tokensLse, function_ref<Val(Val, Val)> body);

  Val sequence, window, isNonCausal, valid;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_DECOMPOSE_ATTENTIONWORKITEM_H
