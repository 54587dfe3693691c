// The target-independent decomposition of attention at a given rate.
#include "Decompose/AttentionWorkItem.h"
#include "Decompose/Decompositions.h"
#include "Decompose/RuleInliner.h"
#include "Support/Centroids.h"
#include "readkv/readkv.h"

namespace mlir::readkv {

/// Whether each split has its own softmax and value budget.
static bool isOnePass(AttentionOp op) {
  return op.getReader() == Reader::Full || (op.getBudget() == Budget::Split && !op.getPooled());
}

namespace {

class RateReader : AttentionWorkItem {
public:
  RateReader(Builder &b, AttentionOp op) : AttentionWorkItem(b, op, isOnePass(op)) {}

  void attend() {
    CacheHead keys = selectHead(Side::Keys), values = selectHead(Side::Values);
    Queries queries = foldQueries(keys);
    TokenSums sums = isOnePass(op) ? attendBySplit(keys, values, queries)
                                   : attendToTokens(keys, values, queries, spanLength);
    reportMeanDepth(values.type,
                    computeMeanDepth(values.type, sums.depthSum, sums.tokenCount, Val()));
    storeOutput(values, sums.mean, sums.lse);
  }

private:
  /// The depths of the keys or of the values.
  struct Allocation {
    Val depths;   ///< Null if all stored bits are read.
    Val recent;   ///< The number of tokens whose keys are read at full depth, or null.
    Val nanFlags; ///< NaN for the queries with a non-finite weight, even if its item is not read.
    Val depthSum; ///< Null unless the mean depth is reported and varies.
    bool isBalanced; ///< As for `readkv.prefix_dot`.
  };

  struct Queries {
    Val folded, meanDots;
    Allocation allocation;
  };

  /// The results of attention over the span, or over one split of it.
  struct TokenSums {
    Val mean, lse;
    Val depthSum, tokenCount; ///< The count excludes the tokens that the mask hides.
  };

  /// Folds the key mean and basis into the queries.
  Queries foldQueries(const CacheHead &keys) {
    Val queries = loadQueries();
    Val folded = keys.project(queries, op.getKeyBasis()), channelCount = b.i32(cache.getKeyDim());
    Allocation allocation =
        allocate(keys.type, folded, {.itemCount = channelCount, .rate = b(op.getKeyBits())},
                 op.getKeyDepths());
    reportMeanDepth(keys.type, computeMeanDepth(keys.type, allocation.depthSum, channelCount,
                                                allocation.recent));
    return {folded, multiplyKeyMean(keys, queries, allocation.nanFlags), allocation};
  }

  /// `tokenCount` is the number of tokens that `?` stands for.
  TokenSums attendToTokens(const CacheHead &keys, const CacheHead &values, const Queries &queries,
                           Val tokenCount) {
    TokenColumns tokens = selectTokens();
    Val visible = tokens.mask ? findVisibleTokens(tokens) : Val();
    if (visible)
      tokenCount = toInteger(buildReduction(
          b, Reduction::Sum, visible, [&](auto &x) { return select(x[0] > 0.0, b.f32(1), 0.0); }));
    Val dots = multiply(keys, queries.folded, queries.allocation);
    Val scale = getLogitScale();
    Val logits =
        computeLogits(tokens, {dots, keys.loadScales(1, kTokens), queries.meanDots},
                      [&](auto &x) { return flagOverflow(fma(x[0], x[1], x[2]) * scale); });
    auto softmax = b.create<SoftmaxOp>(logits.getType(), getMatrixType(b, rowCount, 1), logits,
                                       /*coarse=*/!isOnePass(op));
    Val weights = mapVisible(
        tokens, Reduction::None, {softmax.getProbabilities(), values.loadScales(1, kTokens)},
        [&](auto &x) { return Vals{select(isVisible(tokens, x), x[0] * x[1], 0.0)}; })[0];
    // Sinks scale each head's weights, which matters only where all tokens share a budget.
    Val lse = b(softmax.getLse()), budgetWeights = weights;
    if (!isOnePass(op) && op.getSinks())
      budgetWeights = buildElementwise(b, {weights, computeTokenShare(lse)},
                                       [](auto &x) { return x[0] * x[1]; });
    AllocationInputs inputs{.itemCount = tokenCount,
                            .rate = b(op.getValueBits()),
                            .probabilities = b(softmax.getProbabilities()),
                            .visible = visible};
    Allocation allocation = allocate(values.type, budgetWeights, inputs, op.getValueDepths());
    Val mean = buildElementwise(b, {multiply(values, weights, allocation), allocation.nanFlags},
                                [](auto &x) { return x[0] + x[1]; });
    return {mean, lse, allocation.depthSum, tokenCount};
  }

  TokenSums attendBySplit(const CacheHead &keys, const CacheHead &values, const Queries &queries) {
    Vals stacks = buildSplits(b, [&] {
      Vals bounds = b(b.getInsertionBlock()->getArguments());
      TokenSums split = attendToTokens(keys, values, queries, bounds[2] - bounds[1]);
      Vals results{split.mean, split.lse};
      if (split.depthSum)
        results.push_back(split.depthSum);
      if (split.depthSum && op.getMask())
        results.push_back(buildFill(b, split.tokenCount.to(b.getF32Type()), 1, 1));
      return results;
    });
    auto [mean, lse] = mergeMeans(stacks[0], stacks[1]);
    return {mean, lse, stacks.size() > 2 ? sumSplits(stacks[2]) : Val(),
            stacks.size() > 3 ? toInteger(sumSplits(stacks[3])) : spanLength};
  }

  Val multiply(const CacheHead &side, Val weights, const Allocation &allocation) {
    return b.make<PrefixDotOp>(getMatrixType(b, rowCount, side.type.getOutputCount()), weights,
                               side.readPrefixes(allocation.depths), allocation.recent,
                               allocation.isBalanced);
  }

  /// Allocates the rate to the items, and reports the depths.
  Allocation allocate(CodesType codes, Val weights, const AllocationInputs &inputs,
                      Value depthsArray) {
    int stored = codes.getCode().getBits();
    bool readsAll =
        op.getReader() == Reader::Full ||
        (op.getReader() == Reader::Restricted && stored == codes.getCode().getRefinementBits());
    // Heads that share their depths also share their NaN flag.
    Val importance =
        readsAll ? weights
                 : buildReduction(b, Reduction::Norm, weights, [](auto &x) { return x[0]; });
    Val nanFlags =
        buildReduction(b, Reduction::Sum, importance, [](auto &x) { return zeroOrNaN(x[0]); });
    BitBudget budget = computeBudget(codes, inputs.rate, inputs.itemCount);
    RuleInliner rule(b, op, codes, importance, inputs, {head, sequenceStart, position});
    Val depths = readsAll ? getStoredDepths(codes) : rule.computeDepths([&](Val ruleImportance) {
      return chooseDepths(codes, ruleImportance, budget);
    });
    reportDepths(expandToQueries(codes, depths), depthsArray);
    Val depthSum;
    if (op.getBitsRead() && op.getReader() != Reader::Full)
      depthSum = buildReduction(b, Reduction::Sum, depths,
                                [&](auto &x) { return x[0].to(b.getF32Type()); });
    return {readsAll ? Val() : depths, budget.recent, nanFlags, depthSum, !rule.isPresent()};
  }

  Val getStoredDepths(CodesType codes) {
    return buildMap(
        b, Reduction::None, {},
        [&](auto &x) {
          return Vals{getStoredDepth(codes.getCode(), codes.getDim(), x.column).to(b.getI8Type())};
        },
        {1, codes.getItemCount()})[0];
  }

  static double getMeanStoredBits(CodesType codes) {
    return static_cast<double>(codes.getCode().countStoredBits(codes.getDim())) / codes.getDim();
  }

  struct BitBudget {
    Val items, bits;
    Val recent; ///< The number of tokens whose keys are read at full depth in addition, or null.
  };

  BitBudget computeBudget(CodesType codes, Val meanBits, Val items) {
    double stored = getMeanStoredBits(codes);
    int pooledHeads = op.getPooled() ? cache.getHeads() : 1;
    items = items * pooledHeads;
    Val rate = select(meanBits > 0.0, min(meanBits, stored), 0.0);
    Val bits = (rate * items.to(rate.getType())).to(b.getI32Type());
    if (!codes.isKeys() || !op.getRecent())
      return {items, bits, Val()};
    // With more than a sixth of the budget, the other tokens would lose more than the recent ones
    // gain.
    constexpr int kRecentBudgetDivisor = 6;
    Type i32 = b.getI32Type(), i64 = b.getI64Type();
    Val fullDepthBits = b.i32(codes.getCode().countStoredBits(codes.getDim()) * pooledHeads);
    Val affordable =
        (bits.to(i64) * spanLength.to(i64) / (fullDepthBits * kRecentBudgetDivisor).to(i64))
            .to(i32);
    Val recent = min(clamp(b(op.getRecent()), 0, READKV_MAX_RECENT), affordable);
    Val otherTokens = max(spanLength - recent, 1);
    return {items, bits - (recent * (fullDepthBits - bits) + otherTokens - 1) / otherTokens,
            recent};
  }

  Val chooseDepths(CodesType codes, Val importance, const BitBudget &total) {
    bool restricted = op.getReader() == Reader::Restricted, paired = restricted && !codes.isKeys();
    int minDepth = restricted ? codes.getCode().getRefinementBits() : 0;
    Val budget = total.bits - total.items * minDepth;

    // Partners with equal weights are refined together, unless the budget is exhausted between
    // them.
    if (paired)
      importance = buildElementwise(b, {importance, b.make<PartnerOp>(importance)}, [](auto &x) {
        Val larger = max(x[0], x[1]), ratio = select(larger > 0.0, min(x[0], x[1]) / larger, 0.0);
        return larger * sqrt(fma(ratio, ratio, 1.0));
      });
    Val depths =
        b.make<AllocateOp>(getMatrixType(b, 1, codes.getItemCount(), b.getI8Type()), importance,
                           budget, codes.getCode(),
                           /*roots=*/true, /*binned=*/!codes.isKeys(), op.getPooled(), minDepth);
    return paired ? buildElementwise(b, {depths, b.make<PartnerOp>(depths)},
                                     [](auto &x) { return min(x[0], x[1]); })
                  : depths;
  }

  /// The depths for each query token of a block.
  Val expandToQueries(CodesType codes, Val depths) {
    if (op.getReader() != Reader::Full)
      return depths;
    return buildMap(b, Reduction::None, depths,
                    [&](auto &x) {
                      return Vals{codes.isKeys()
                                      ? x[0]
                                      : select(isInWindow(position + x.row - x.column), x[0], 0)};
                    },
                    {queryBlock, 1})[0];
  }

  Val computeMeanDepth(CodesType codes, Val depthSum, Val items, Val recent) {
    double stored = getMeanStoredBits(codes);
    return !depthSum ? buildFill(b, b.f32(stored), queryBlock, 1)
                     : buildElementwise(b, depthSum, [&](auto &x) {
                         Val depth = x[0] / toFloat(max(items, 1));
                         return recent ? fma(stored - depth,
                                             toFloat(recent) / toFloat(max(spanLength, 1)), depth)
                                       : depth;
                       });
  }
};

} // namespace

void decomposeRateReader(Builder &b, AttentionOp op) { RateReader(b, op).attend(); }

} // namespace mlir::readkv
