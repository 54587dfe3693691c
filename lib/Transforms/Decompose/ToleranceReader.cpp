// The target-independent decomposition of attention with an error tolerance. docs/method.md derives
// the rule. Estimates only select depths, and one that overflows or is NaN selects the stored
// depth.
#include "Decompose/AttentionWorkItem.h"
#include "Decompose/Decompositions.h"
#include "Support/Centroids.h"

namespace mlir::readkv {

/// The anchors are the first token and this many of the latest tokens.
static constexpr int kRecentTokens = 16;
/// With T tokens, a value's bit is read if it removes more than `tolerance^2 / (kErrorDivisor T)`.
static constexpr double kErrorDivisor = 12;
/// A key's bit must remove this many times as much.
static constexpr double kKeyErrorFactor = 9;
/// Shorter sequences use this value of T, since reading fewer of their bits saves little time.
static constexpr int kMinTokens = 4096;
/// Beyond this length the limit decreases as 1 / T^2. The errors of unread tokens share a bias,
/// which accumulates linearly, so their probability mass must not grow with T.
static constexpr int kMaxIndependentTokens = 8192;

/// The first pass reads at least this many bits of a key, since unread channels can add up to a
/// logit far beyond their variance.
static constexpr double kFirstPassBits = 1.25;
/// It also reads each digit that would remove this much logit variance if all channels had its
/// weight.
static constexpr double kFirstPassVariance = 4;
/// Each further level divides that threshold by this. The last level reads all stored bits.
static constexpr double kLevelRatio = 16;
static constexpr int kLevelCount = 4;

namespace {

class ToleranceReader : AttentionWorkItem {
public:
  ToleranceReader(Builder &b, AttentionOp op)
      : AttentionWorkItem(b, op, /*interleaved=*/true), keys(selectHead(Side::Keys)),
        values(selectHead(Side::Values)) {}

  void attend() {
    Val tolerance = b(op.getTolerance());
    Val tokenCount = toFloat(max(spanLength, kMinTokens));
    digitError = tolerance * tolerance * (2 / kErrorDivisor) / tokenCount *
                 min(1.0, kMaxIndependentTokens / tokenCount);
    prepareQueries();
    Vals stacks = buildSplits(b, [&] { return attendToSplit(); });
    auto [mean, lse] = mergeMeans(stacks[0], stacks[1]);
    if (op.getBitsRead()) {
      Val keyScalars = toFloat(max(spanLength, 1) * cache.getKeyDim());
      reportMeanDepth(keys.type, buildElementwise(b, sumSplits(stacks[2]),
                                                  [&](auto &x) { return x[0] / keyScalars; }));
      reportMeanDepth(values.type,
                      buildElementwise(b, {sumSplits(stacks[3]), sumSplits(stacks[4])},
                                       [&](auto &x) { return x[0] / max(x[1], 1.0); }));
    }
    storeOutput(values, mean, lse);
  }

private:
  /// Folds the queries, chooses the key depths of each level, and scores the anchors.
  void prepareQueries() {
    Val logitScale = getLogitScale();
    Val queries = buildElementwise(b, loadQueries(), [&](auto &x) { return x[0] * logitScale; });
    folded = keys.project(queries, op.getKeyBasis());
    Val importance = buildReduction(b, Reduction::Norm, folded, [](auto &x) { return x[0]; });
    meanDots = multiplyKeyMean(
        keys, queries,
        buildReduction(b, Reduction::Sum, importance, [](auto &x) { return zeroOrNaN(x[0]); }));

    TokenColumns recent = selectTokens(kRecentTokens, spanEnd - kRecentTokens);
    auto [recentLogits, recentScales] = scoreAnchors(recent, Val());
    Vals scaleSums = sumVisible(recent, recentScales);
    keyScale = buildElementwise(b, {scaleSums[0], scaleSums[1]},
                                [](auto &x) { return x[0] / max(x[1], 1.0); });
    chooseKeyDepths(importance);
    headWeights =
        computeHeadWeights(importance, recentLogits, scoreAnchors(recent, firstDepths).first);

    Val firstLogit = scoreAnchors(selectTokens(1, spanBegin), firstDepths).first;
    Val maxLogit = buildReduction(b, Reduction::Max, recentLogits, [](auto &x) { return x[0]; });
    Val sumExp = buildReduction(b, Reduction::Sum, {recentLogits, maxLogit},
                                [](auto &x) { return exp2(x[0] - x[1]); });
    Val sinks = loadPerHead(op.getSinks(), -kInfinity);
    Vals offsets = buildMap(b, {Reduction::None, Reduction::None},
                            {maxLogit, sumExp, firstLogit, sinks, keyScale}, [&](auto &x) {
                              Val first = select(spanLength > kRecentTokens, x[2], -kInfinity);
                              Val lse =
                                  logAddExp2(logAddExp2(x[0] + log2(x[1]), first), x[3] * log2e);
                              return Vals{lse, lse + log2(x[4])};
                            });
    anchorLse = offsets[0], estimateOffsets = offsets[1];
  }

  /// The logits and the key scales of a few tokens.
  std::pair<Val, Val> scoreAnchors(const TokenColumns &tokens, Val depths) {
    auto dot = b.create<TokenDotOp>(getMatrixType(b, rowCount, tokens.count),
                                    getMatrixType(b, 1, tokens.count), folded,
                                    keys.readPrefixes(depths), tokens.first);
    Val scales = b(dot.getScales());
    return {scoreTokens(tokens, b(dot.getDots()), scales), scales};
  }

  Val scoreTokens(const TokenColumns &tokens, Val dots, Val scales, bool flagsOverflow = false) {
    return computeLogits(tokens, {dots, scales, meanDots}, [&](auto &x) {
      Val logit = fma(x[0], x[1], x[2]);
      return flagsOverflow ? flagOverflow(logit) : logit;
    });
  }

  /// The sum of `terms` over the tokens that any head sees, and the number of those tokens.
  Vals sumVisible(const TokenColumns &tokens, Val terms) {
    SmallVector<Value> inputs{terms};
    if (tokens.mask)
      inputs.push_back(findVisibleTokens(tokens));
    return buildMap(b, {Reduction::Sum, Reduction::Sum}, inputs, [&](auto &x) {
      Val visible = tokens.mask ? x[1] > 0.0 : isVisible(tokens, x);
      return Vals{select(visible, x[0], 0.0), select(visible, b.f32(1), 0.0)};
    });
  }

  /// The depth that includes each digit whose gain times `weight` exceeds `limit`. NaN selects all
  /// digits.
  Val selectDepth(CodeAttr code, Val weight, Val limit) {
    Val depth = b.i32(code.getBits());
    for (int from = code.getBits() - 2; from >= 0; from -= 2)
      depth = select(weight <= limit * (1 / code.getTables().getGain(from)), b.i32(from), depth);
    return depth;
  }

  /// The variance of a logit, in nats, if all channels had this `weight` and none were read.
  Val computeVariance(Val weight, Val scale) {
    Val deviation = weight * scale;
    return deviation * deviation *
           (ln2 * ln2 * cache.getKeyDim() / CodeTables::kSquaredCrestFactor);
  }

  void chooseKeyDepths(Val importance) {
    CodeAttr code = keys.type.getCode();
    int dim = cache.getKeyDim();
    auto selectLevelDepth = [&](const Elements &x) {
      Val limit = kFirstPassVariance * exp2(toFloat(x.row) * -std::log2(kLevelRatio));
      Val depth =
          max(selectDepth(code, computeVariance(x[0], x[1]), limit), x[2].to(b.getI32Type()));
      Val stored = getStoredDepth(code, dim, x.column);
      return select(x.row < kLevelCount - 1, min(depth, stored), stored);
    };
    Val minDepths =
        b.make<AllocateOp>(getMatrixType(b, 1, dim, b.getI8Type()), importance,
                           b.i32(static_cast<int>(kFirstPassBits * dim)), code, /*roots=*/true,
                           /*binned=*/false, /*pooled=*/false, 0);
    firstDepths = buildElementwise(b, {importance, keyScale, minDepths},
                                   [&](auto &x) { return selectLevelDepth(x).to(b.getI8Type()); });
    Vals levels = buildMap(b, {Reduction::None, Reduction::Sum}, {importance, keyScale, minDepths},
                           [&](auto &x) {
                             Val depth = selectLevelDepth(x);
                             return Vals{depth.to(b.getI8Type()), toFloat(depth)};
                           },
                           {kLevelCount, 1});
    levelDepths = levels[0], levelBits = levels[1];
    reportDepths(firstDepths, op.getKeyDepths());
  }

  /// Each head's mean fraction of a channel's weight, times the factor by which the first pass's
  /// error on the latest tokens exceeds the code's distortion. That happens if keys are correlated
  /// with the query.
  Val computeHeadWeights(Val importance, Val recentLogits, Val firstPassLogits) {
    CodeAttr code = keys.type.getCode();
    Vals sums = buildMap(b, {Reduction::Sum, Reduction::Sum},
                         {folded, importance, firstDepths, keyScale}, [&](auto &x) {
                           Val ratio = select(x[1] > 0.0, x[0] / x[1], 0.0);
                           Val distortion = b.f32(1);
                           for (int depth = 2; depth <= code.getBits(); depth += 2)
                             distortion =
                                 select(isEqual(x[2], depth),
                                        b.f32(code.getTables().getDistortion(depth)), distortion);
                           return Vals{ratio * ratio, computeVariance(x[0], x[3]) * distortion};
                         });
    Val squaredErrors =
        buildReduction(b, Reduction::Sum, {recentLogits, firstPassLogits}, [&](auto &x) {
          Val error = select(x[0] > -kInfinity, (x[0] - x[1]) * ln2, 0.0);
          return error * error;
        });
    return buildElementwise(b, {sums[0], sums[1], squaredErrors}, [&](auto &x) {
      double dim = cache.getKeyDim();
      return x[0] / dim * max(1.0, x[2] / x[1] * (dim / kRecentTokens));
    });
  }

  /// Returns the mean, the log-sum-exp and, with `bits_read`, the bits read and the visible token
  /// count.
  Vals attendToSplit() {
    Vals bounds = b(b.getInsertionBlock()->getArguments());
    Val splitTokens = toFloat(max(bounds[2] - bounds[1], 1));
    TokenColumns tokens = selectTokens();
    Val dots = b.make<PrefixDotOp>(getMatrixType(b, rowCount, kTokens), folded,
                                   keys.readPrefixes(firstDepths), Value(), /*balanced=*/true);
    Val keyScales = keys.loadScales(1, kTokens);
    Type pageType = getMatrixType(b, 1, kMaxSplitPages, b.getI32Type());
    auto pages = b.create<PageBoundsOp>(pageType, pageType);
    auto [sumExps, squares] = estimatePages(tokens, dots, keyScales);
    Val othersSum = extrapolateSum(pages, sumExps, splitTokens);
    Val levels = chooseLevels(pages, squares, othersSum);
    if (op.getPageKeyDepths())
      b.create<StoreByPageOp>(levelDepths, levels, op.getPageKeyDepths(),
                              ValueRange{batchIndex, query, head});

    dots = b.make<RefineOp>(dots.getType(), dots, folded, keys.codes, levelDepths, levels);

    // The weights are not normalized, and the logits are recomputed: each saves a pass over the
    // tokens.
    Val maxLogit = buildReduction(b, Reduction::Max, scoreTokens(tokens, dots, keyScales),
                                  [](auto &x) { return x[0]; });
    Val valueScales = values.loadScales(1, kTokens);
    Val logits = scoreTokens(tokens, dots, keyScales, /*flagsOverflow=*/true);
    Vals softmax = mapVisible(tokens, {Reduction::None, Reduction::Sum},
                              {logits, maxLogit, valueScales}, [&](auto &x) {
                                Val power = exp2(x[0] - x[1]);
                                return Vals{select(isVisible(tokens, x), power * x[2], 0.0), power};
                              });
    Val weights = softmax[0];
    Vals scaleSums = sumVisible(tokens, valueScales);
    enum { kLse, kInverseSum, kImportanceFactor };
    Vals heads = buildMap(
        b, SmallVector<Reduction>(3, Reduction::None),
        {maxLogit, softmax[1], anchorLse, othersSum, scaleSums[0], scaleSums[1]}, [&](auto &x) {
          Val lse = x[0] + log2(x[1]), inverseSum = select(isEqual(x[1], 0.0), 0.0, 1.0 / x[1]);
          // The sequence's estimated sum of weights, relative to this split's.
          Val anchors = exp2(x[2] - lse);
          Val total = max(1.0, anchors + min(toFloat(spanLength) / splitTokens, x[3] * anchors));
          return Vals{lse, inverseSum,
                      select(isEqual(x[4], 0.0), 0.0, x[5] / x[4] * inverseSum / total)};
        });
    Val importance =
        buildReduction(b, Reduction::ColumnSum, {weights, heads[kImportanceFactor]}, [](auto &x) {
          Val root = x[0] * x[1];
          return root * root;
        });
    Val depths = buildElementwise(b, importance, [&](auto &x) {
      return selectDepth(values.type.getCode(), x[0], digitError).to(b.getI8Type());
    });
    reportDepths(depths, op.getValueDepths());
    Val sums = b.make<PrefixDotOp>(getMatrixType(b, rowCount, cache.getValueDim()), weights,
                                   values.readPrefixes(depths), Value(), /*balanced=*/true);
    Vals results{
        buildElementwise(b, {sums, heads[kInverseSum]}, [](auto &x) { return x[0] * x[1]; }),
        heads[kLse]};
    if (op.getBitsRead())
      results.append(
          {countKeyBits(pages, levels),
           buildReduction(b, Reduction::Sum, depths, [&](auto &x) { return toFloat(x[0]); }),
           scaleSums[1]});
    return results;
  }

  /// For each page and head, with weights relative to the anchors' sum: the sum of the weights over
  /// `keyScale`, and that of their squares, each times the token's relative logit variance.
  std::pair<Val, Val> estimatePages(const TokenColumns &tokens, Val dots, Val keyScales) {
    Vals sums = mapVisible(tokens, {Reduction::PageSum, Reduction::PageSum},
                           {scoreTokens(tokens, dots, keyScales), estimateOffsets, keyScales},
                           [&](auto &x) {
                             Val weight = approximateExp2(x[0] - x[1]), root = weight * x[2];
                             return Vals{weight, select(isVisible(tokens, x), root * root, 0.0)};
                           });
    return {sums[0], sums[1]};
  }

  /// Estimates the sum of the weights of the sequence's pages without anchors, from the split's
  /// pages.
  Val extrapolateSum(PageBoundsOp pages, Val sumExps, Val splitTokens) {
    Vals sample = buildMap(b, {Reduction::Sum, Reduction::Max, Reduction::Sum},
                           {sumExps, pages.getBegins(), pages.getEnds()}, [&](auto &x) {
                             Val isSampled = (x[1] > spanBegin) & (x[2] <= spanEnd - kRecentTokens);
                             Val sum = select(isSampled, x[0], 0.0);
                             return Vals{sum, sum, select(isSampled, toFloat(x[2] - x[1]), 0.0)};
                           });
    Val pageTokens = toFloat(b.make<PageTokensOp>(op.getCache()));
    return buildElementwise(b, {sample[0], sample[1], sample[2], keyScale}, [&](auto &x) {
      // The page with the largest sum may contain the query's match, which is not a sample of other
      // splits.
      Val density = (x[0] - x[1]) / max(x[2] - pageTokens, 1.0);
      return fma(density, toFloat(spanLength) - splitTokens, x[0]) * x[3];
    });
  }

  Val chooseLevels(PageBoundsOp pages, Val squares, Val othersSum) {
    Val importance =
        buildReduction(b, Reduction::ColumnSum, {squares, headWeights, othersSum}, [](auto &x) {
          Val inverse = 1.0 / (1.0 + x[2]);
          return x[0] * inverse * inverse * x[1];
        });
    Val limit = digitError * toFloat(b.make<PageTokensOp>(op.getCache())) * kKeyErrorFactor;
    return buildElementwise(b, {importance, pages.getBegins(), pages.getEnds()}, [&](auto &x) {
      Val level = b.i32(kLevelCount - 1);
      for (int lower = kLevelCount - 2; lower >= 0; --lower) {
        // The geometric mean of the gains of the digits that the next level adds.
        double variance = kFirstPassVariance * std::pow(kLevelRatio, -lower - 0.5);
        level = select(x[0] * variance <= limit, b.i32(lower), level);
      }
      return select(x[2] > spanEnd - kRecentTokens, b.i32(kLevelCount - 1), level);
    });
  }

  Val countKeyBits(PageBoundsOp pages, Val levels) {
    Val pageBits = buildReduction(b, Reduction::ColumnSum, {levelBits, levels},
                                  [](auto &x) { return select(isEqual(x[1], x.row), x[0], 0.0); });
    return buildReduction(b, Reduction::Sum, {pageBits, pages.getBegins(), pages.getEnds()},
                          [&](auto &x) { return x[0] * toFloat(x[2] - x[1]); });
  }

  CacheHead keys, values;
  Val digitError; ///< The squared error that one digit of a value must remove.
  Val folded, meanDots;
  Val keyScale;                            ///< The mean over the latest tokens.
  Val firstDepths, levelDepths, levelBits; ///< The last is the sum of each level's depths.
  Val headWeights, anchorLse;
  Val estimateOffsets; ///< `anchorLse` plus the logarithm of `keyScale`.
};

} // namespace

void decomposeToleranceReader(Builder &b, AttentionOp op) { ToleranceReader(b, op).attend(); }

} // namespace mlir::readkv
