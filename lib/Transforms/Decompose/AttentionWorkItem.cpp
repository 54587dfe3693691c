#include "Decompose/AttentionWorkItem.h"

namespace mlir::readkv {

Val computeMergeWeight(Val lse, Val otherLse) {
  return select(isEqual(lse, -kInfinity), 0.0, 1.0 / (1.0 + exp2(otherLse - lse)));
}

Val logAddExp2(Val first, Val second) {
  Val both = max(first, second) + log2(1.0 + exp2(0.0 - abs(first - second)));
  return select(isEqual(second, -kInfinity), first, both);
}

AttentionWorkItem::AttentionWorkItem(Builder &b, AttentionOp op, bool interleaved)
    : b(b), op(op), cache(op.getCache().getType()), queryBlock(op.getQueryBlock()),
      groupSize(op.getQueries().getType().getDimSize(1) / cache.getHeads()),
      rowCount(queryBlock * groupSize) {
  Val tokens = createDim(b, op.getQueries(), 2);
  Vals coordinates = enterRows(b,
                               {createDim(b, op.getQueries(), 0),
                                b.make<arith::CeilDivUIOp>(tokens, b.index(queryBlock)),
                                b.index(cache.getHeads())},
                               b.make<CapacityOp>(op.getCache()), /*floating=*/false, interleaved);
  batchIndex = coordinates[0], query = coordinates[1] * queryBlock, head = coordinates[2],
  zero = b.i32(0);
  findSpan(tokens.to(b.getI32Type()));
}

/// Finds the sequence, the position of the first query in it, and the visible tokens.
void AttentionWorkItem::findSpan(Val queryTokens) {
  sequence = batchIndex;
  Val fromEnd = queryTokens - query; // Not positive for a query that belongs to no sequence.
  valid = b.materialize(1, b.getI1Type());
  if (Value starts = op.getQueryStarts()) {
    Val count = createDim(b, starts, 0).to(b.getI32Type()) - 1;
    Val foundSequence =
        b.createBinarySearch(count, query, [&](Val index) { return b.load(starts, index); });
    Val first = b.loadOr(starts, foundSequence, 0),
        last = b.loadOr(starts, foundSequence + 1, queryTokens);
    sequence = select(count > 0, foundSequence, batchIndex);
    fromEnd = select(query >= first, clamp(last, 0, queryTokens) - query, 0);
    valid = (first >= 0) & (first <= last) & (last <= queryTokens);
  }
  SequenceExtent extent(b, op.getCache(), sequence);
  sequenceStart = extent.start, position = extent.length - fromEnd;

  window = op.getWindow() ? b(op.getWindow()) : zero;
  window = select(window > 0, min(window, kMaxPosition), kMaxPosition);
  isNonCausal = (op.getNonCausal() ? b(op.getNonCausal()) : zero) > 0;
  Val end = select(isNonCausal, extent.length, clamp(position + queryBlock, 0, extent.length));
  end = select(fromEnd > 0, end, 0);
  Val begin = min(max(position + 1 - window, extent.start), end);
  b.create<SpanOp>(begin, end);
  valid = valid & extent.valid & b.make<SpanFitsOp>();
  spanBegin = begin, spanEnd = end, spanLength = end - begin;
  if (op.getMask())
    valid = valid & (b.index(end) <= createDim(b, op.getMask(), 3));
}

ArraySlice AttentionWorkItem::sliceQueries(Value array, int32_t columnAxis, Val firstColumn) const {
  ArraySlice slice{array, {batchIndex, head * groupSize, query}, {1, columnAxis, 2}, groupSize};
  if (columnAxis >= 0)
    slice.origin.push_back(firstColumn ? firstColumn : zero);
  return slice;
}

Val AttentionWorkItem::loadPerHead(Value array, double absent) const {
  return array ? load(b, {array, {head * groupSize}, {0, -1, -1}, groupSize}, rowCount, 1,
                      b.f32(absent))
               : buildFill(b, b.f32(absent), rowCount, 1);
}

Val AttentionWorkItem::multiplyKeyMean(const CacheHead &keys, Val queries, Val nanFlags) {
  return buildReduction(b, Reduction::Sum, {queries, keys.loadMean(op.getKeyMean()), nanFlags},
                        [](auto &x) { return fma(x[0], x[1], x[2]); });
}

TokenColumns AttentionWorkItem::selectTokens(int64_t count, Val first) {
  return {count, first,
          op.getMask() ? load(b, sliceQueries(op.getMask(), 3, first), rowCount, count) : Val()};
}

Vals AttentionWorkItem::mapVisible(const TokenColumns &tokens, ArrayRef<Reduction> kinds,
                                   SmallVector<Value> inputs,
                                   function_ref<Vals(const Elements &)> body) {
  if (tokens.mask)
    inputs.push_back(tokens.mask);
  return buildMap(b, kinds, inputs, body);
}

Val AttentionWorkItem::getDistance(const TokenColumns &tokens, const Elements &x) const {
  return position + x.row / groupSize - (tokens.first ? tokens.first + x.column : x.column);
}

Val AttentionWorkItem::isInWindow(Val distance) const {
  if (queryBlock == 1) // The span of a single query token excludes the tokens outside its window.
    return b.materialize(1, b.getI1Type());
  return (distance < window) & ((distance >= 0) | isNonCausal);
}

Val AttentionWorkItem::isVisible(const TokenColumns &tokens, const Elements &x) const {
  Val visible = isInWindow(getDistance(tokens, x));
  if (tokens.first)
    visible = visible & isInRange(tokens.first + x.column - spanBegin, spanLength);
  return tokens.mask ? visible & isInRange(b.materialize(0, b.getI8Type()), x.inputs.back())
                     : visible;
}

Val AttentionWorkItem::findVisibleTokens(const TokenColumns &tokens) {
  return buildReduction(b, Reduction::Norm, tokens.mask,
                        [&](auto &x) { return select(isVisible(tokens, x), b.f32(1), 0.0); });
}

Val AttentionWorkItem::computeLogits(const TokenColumns &tokens, SmallVector<Value> inputs,
                                     function_ref<Val(const Elements &)> computeLogit) {
  Val cap = op.getSoftcap() ? b(op.getSoftcap()) * log2e : b.f32(0), isCapped = cap > 0.0;
  Val isBiased = (op.getAlibi() ? createDim(b, op.getAlibi(), 0) : b.index(0)) > 0;
  Val isAdjusted = isCapped | isBiased; // One branch for the usual case.
  auto applySoftCap = [&](Val logit) {
    auto applyTanh = [&] { return cap * b.make<math::TanhOp>(logit * (1.0 / cap)); };
    return b.createIfElse(isCapped, applyTanh, [&] { return logit; });
  };
  auto addAlibi = [&](Val logit, Val slope, const Elements &x) {
    auto addBias = [&] {
      return fma(abs(toFloat(getDistance(tokens, x))), slope * -log2e + zeroOrNaN(slope), logit);
    };
    return b.createIfElse(isBiased, addBias, [&] { return logit; });
  };
  size_t slopeIndex = inputs.size();
  inputs.push_back(loadPerHead(op.getAlibi(), 0));
  return mapVisible(tokens, Reduction::None, inputs, [&](auto &x) {
    Val rawLogit = computeLogit(x);
    Val logit = b.createIfElse(
        isAdjusted, [&] { return addAlibi(applySoftCap(rawLogit), x[slopeIndex], x); },
        [&] { return rawLogit; });
    return Vals{select(isVisible(tokens, x), logit, -kInfinity)};
  })[0];
}

Val AttentionWorkItem::mapWithSinks(Val tokensLse, function_ref<Val(Val, Val)> body) {
  return buildElementwise(b, {tokensLse, loadPerHead(op.getSinks(), -kInfinity)},
                          [&](auto &x) { return body(select(valid, x[0], kNaN), x[1] * log2e); });
}

void AttentionWorkItem::storeOutput(const CacheHead &values, Val codeMean, Val tokensLse) {
  store(
      b,
      mapWithSinks(tokensLse, [](Val tokens, Val sink) { return logAddExp2(tokens, sink) * ln2; }),
      sliceQueries(op.getLse(), -1));
  Val unfolded = values.project(codeMean, op.getValueDecoder());
  Val output = buildElementwise(
      b, {unfolded, values.loadMean(op.getValueMean()), computeTokenShare(tokensLse)}, [](auto &x) {
        Val sum = (x[0] + x[1]) * x[2];
        return sum + zeroOrNaN(sum);
      });
  store(b, output, sliceQueries(op.getOutput(), 3));
}

std::pair<Val, Val> AttentionWorkItem::mergeMeans(Val means, Val lses) {
  auto merged = b.create<MergeMeansOp>(getMatrixType(b, rowCount, cache.getValueDim()),
                                       getMatrixType(b, rowCount, 1), means, lses);
  return {b(merged.getMean()), b(merged.getLse())};
}

void AttentionWorkItem::reportDepths(Val depths, Value array) {
  store(b, depths, {array, {batchIndex, query, head, zero}, {1, 3}});
}

void AttentionWorkItem::reportMeanDepth(CodesType codes, Val meanDepth) {
  store(b, meanDepth,
        {op.getBitsRead(), {batchIndex, query, head, b.i32(codes.isKeys() ? 0 : 1)}, {1, -1}});
}

} // namespace mlir::readkv
