#include "Support/Preconditions.h"
#include "Support/Reductions.h"
#include "Support/Rewrite.h"
#include "Support/Tiles.h"

#include "llvm/Support/SaveAndRestore.h"

namespace mlir::readkv {
#define GEN_PASS_DEF_EXPANDMAPS
#include "readkv/Transforms/Passes.h.inc"

/// Clones `block` with vectors of `width` for each op that has a vector operand. Branches on
/// `falseCondition`, which may be null, are folded.
static Vals vectorize(Builder &b, Block &block, IRMapping &mapping, int64_t width,
                      Value falseCondition) {
  auto lookUpAll = [&](ValueRange values) {
    return llvm::map_to_vector<3>(values, [&](Value v) { return b(mapping.lookupOrDefault(v)); });
  };
  auto widen = [&](Type type) { return width ? VectorType::get(width, type) : type; };
  for (Operation &op : block.without_terminator()) {
    Vals operands = lookUpAll(op.getOperands());
    auto types = llvm::map_to_vector(op.getResultTypes(), widen);
    auto branch = dyn_cast<scf::IfOp>(op);
    if (branch && branch.getCondition() == falseCondition && branch.elseBlock()) {
      mapping.map(op.getResults(),
                  vectorize(b, *branch.elseBlock(), mapping, width, falseCondition));
    } else if (branch) {
      auto copy = b.create<scf::IfOp>(types, operands[0]);
      for (auto [from, to] : llvm::zip(branch.getRegions(), copy.getRegions())) {
        OpBuilder::InsertionGuard guard(b);
        b.createBlock(to);
        Vals results =
            from->empty() ? Vals{} : vectorize(b, from->front(), mapping, width, falseCondition);
        b.create<scf::YieldOp>(llvm::to_vector_of<Value>(results));
      }
      mapping.map(op.getResults(), copy.getResults());
    } else if (llvm::any_of(operands, [](Val operand) { return operand.getWidth(); })) {
      auto vectors = llvm::map_to_vector(operands, [&](Val v) { return Value(b.splat(v, width)); });
      Operation *copy = b.insert(op.clone());
      copy->setOperands(vectors);
      for (auto [result, type] : llvm::zip(copy->getResults(), types))
        result.setType(type);
      mapping.map(op.getResults(), copy->getResults());
    } else {
      b.clone(op, mapping);
    }
  }
  return llvm::map_to_vector<3>(lookUpAll(block.getTerminator()->getOperands()),
                                [&](Val result) { return b.splat(result, width); });
}

/// The Euclidean norm. The terms are first scaled by a power of two, so that the largest is
/// about 1.
static Val computeNorm(ArrayRef<Val> terms) {
  Builder &b = terms[0].getBuilder();
  Val largest = abs(terms[0]);
  if (terms.size() == 1)
    return largest;
  for (Val term : terms.drop_front())
    largest = maxNumber(largest, abs(term));
  Val exponent = clamp(largest.bitcast(b.getI32Type()) & 255 * kOctave, kOctave, 253 * kOctave);
  Val downscale = (254 * kOctave - exponent).bitcast(b.getF32Type());
  Val squares = b.f32(0);
  for (Val term : terms) {
    Val scaled = term * downscale;
    squares = fma(scaled, scaled, squares);
  }
  return sqrt(squares) * exponent.bitcast(b.getF32Type());
}

namespace {

class MapExpander {
public:
  MapExpander(Builder &b, MapOp op)
      : b(b), op(op), rows(Extent::get(b, op.getDomain()[0])),
        columns(Extent::get(b, op.getDomain()[1])) {
    // A norm holds all its rows in registers.
    bool widens =
        op.getKind(0) != Reduction::Norm || rows.capacity <= b.capabilities.maxWideNormRows;
    auto widenIfNeeded = [&](const auto &part) { return widens ? part.widen() : part; };
    columns = widenIfNeeded(columns);
    for (Value input : op.getInputs())
      inputs.push_back(widenIfNeeded(Tile::get(b, input)));
    for (Type type : op.getResultTypes())
      results.push_back(widenIfNeeded(Tile::create(b, type)));
  }

  /// Builds the loops, and returns the op's results.
  SmallVector<Value> expand() {
    if (columns.capacity == 1)
      expandColumn();
    else if (op.sumsPages())
      b.createSubgroupFor(rows.end,
                          [&](Val row) { unswitch([&](bool isHot) { sumPages(row, isHot); }); });
    else if (op.isElementwise() &&
             (op.getDomain()[1] != kTokens || rows.capacity < b.schedule.getSubgroups()))
      distributeChunks(rows, columns,
                       [&](Val row, Val chunk) { storeAll(evaluate(row, chunk), row, chunk); });
    else if (reducesColumns(op.getKind(0)))
      columns.distributeChunks([&](Val chunk) { reduceChunk(chunk); });
    else
      b.createSubgroupFor(rows.end - rows.begin, [&](Val job) {
        unswitch([&](bool isHot) { reduceRow(rows.begin + job, isHot); });
      });
    return llvm::map_to_vector(results, [](const Tile &tile) { return tile.getTensor(); });
  }

private:
  /// A branch in the body is an option that is usually off. Over tokens, that case gets a separate
  /// loop, for which `buildLoop` receives true.
  void unswitch(function_ref<void(bool)> buildLoop) {
    auto branches = op.getBody()->getOps<scf::IfOp>();
    if (branches.empty() || op.getDomain()[1] != kTokens)
      return buildLoop(true);
    Value condition = (*branches.begin()).getCondition();
    b.createIf(
        b(condition), [&] { buildLoop(false); },
        [&] {
          llvm::SaveAndRestore assumption(falseCondition, condition);
          buildLoop(true);
        });
  }

  Vals evaluate(Operand row, Val chunk) {
    int64_t width = columns.capacity == 1 ? 0 : columns.width;
    IRMapping mapping;
    Block &body = *op.getBody();
    for (auto [tile, element] : llvm::zip(inputs, body.getArguments())) {
      // LLVM cannot prove that buffers do not alias, so row-invariant loads are hoisted here.
      OpBuilder::InsertionGuard guard(b);
      if (width && tile.isColumn())
        b.setInsertionPoint(pageLoop ? pageLoop : b.getInsertionBlock()->getParentOp());
      mapping.map(element, Value(tile.load(row, chunk)));
    }
    Val column = columns.getPosition(chunk); // A vector lies within one page.
    mapping.map(body.getArgument(inputs.size()), Value(rows.getPosition(b.i32(row))));
    mapping.map(body.getArgument(inputs.size() + 1),
                Value(width ? columns.getIndices(column) : column));
    return vectorize(b, body, mapping, width, falseCondition);
  }

  void storeAll(ArrayRef<Val> values, Val row, Val chunk) {
    for (auto [tile, value] : llvm::zip_equal(results, values))
      tile.store(value, row, chunk);
  }

  void reduceChunk(Val chunk) {
    Vals terms;
    for (int64_t row = 0; row < rows.capacity; ++row)
      terms.push_back(evaluate(row, chunk)[0]);
    results[0].store(op.getKind(0) == Reduction::Norm
                         ? computeNorm(terms)
                         : std::accumulate(terms.begin() + 1, terms.end(), terms[0]),
                     0, chunk);
  }

  /// With one column there is nothing to vectorize or to reduce along a row.
  void expandColumn() {
    Val zero = b.i32(0);
    if (reducesColumns(op.getKind(0)))
      return b.createSubgroupFor(1, [&](Val) { reduceChunk(zero); });
    b.createSubgroupFor(rows.end - rows.begin, [&](Val job) {
      Val row = rows.begin + job;
      Vals values = evaluate(row, zero);
      for (auto [index, value] : llvm::enumerate(values))
        if (op.getKind(index) == Reduction::Max)
          value = max(kLowestFloat, value);
      storeAll(values, row, zero);
    });
  }

  void reduceRow(Val row, bool isHot) {
    Vals initial;
    for (unsigned index = 0; index < results.size(); ++index)
      initial.push_back(columns.splat(b.f32(getIdentity(op.getKind(index)))));
    auto addChunk = [&](const Extent &live, Val chunk, Vals partials) {
      for (auto [index, value] : llvm::enumerate(evaluate(row, chunk))) {
        Reduction kind = op.getKind(index);
        if (kind == Reduction::None)
          results[index].store(value, row, chunk);
        else
          partials[index] =
              combine(kind, partials[index], live.selectLive(chunk, value, getIdentity(kind)));
      }
      return partials;
    };
    Vals totals = isHot ? columns.foldUnrolled(initial, addChunk)
                        : columns.foldChunks(initial, [&](Val chunk, Vals partials) {
                            return addChunk(columns, chunk, std::move(partials));
                          });
    for (auto [index, total] : llvm::enumerate(totals))
      if (op.getKind(index) != Reduction::None)
        results[index].store(reduceLanes(op.getKind(index), total), row, 0);
  }

  /// A row's sums stay in one vector, since a lane must not overwrite another lane's store.
  void sumPages(Val row, bool isHot) {
    int pageTokens = b.schedule.getInterleaveTokens();
    Vals zeros(results.size(), b.splat(b.f32(0), kMaxSplitPages));
    auto sumPage = [&](Val page, bool isWhole) {
      Vals initial(results.size(), columns.splat(b.f32(-0.0))); // Adding to -0.0 folds away.
      return b.createFor(0, pageTokens, columns.width, initial, [&](Val offset, Vals sum) {
        Val chunk = page * pageTokens + offset;
        for (auto [total, value] : llvm::zip(sum, evaluate(row, chunk)))
          total = total + (isWhole ? value : select(columns.getMask(chunk), value, 0.0));
        return sum;
      });
    };
    // Without a branch between them, the reductions of a batch of pages overlap.
    int64_t batch = isHot && b.capabilities.batchesLoads
                        ? std::gcd<int64_t>(columns.capacity / pageTokens, 4)
                        : 1;
    Val pageCount = ceilDiv(columns.end, pageTokens);
    Vals sums = b.createFor(0, pageCount, batch, zeros, [&](Val firstPage, Vals pages) {
      llvm::SaveAndRestore outerLoop(pageLoop, b.getInsertionBlock()->getParentOp());
      for (int64_t index = 0; index < batch; ++index) {
        Val page = firstPage + index, first = page * pageTokens;
        Vals totals = !isHot || batch > 1
                          ? sumPage(page, false)
                          : b.createMultiIfElse((first >= columns.begin) &
                                                    (first + pageTokens <= columns.end),
                                                [&] { return sumPage(page, true); },
                                                [&] { return sumPage(page, false); });
        for (auto [vector, total] : llvm::zip(pages, totals))
          vector = select(isEqual(b.iota(kMaxSplitPages), page), reduceSum(total), vector);
      }
      return pages;
    });
    for (auto [tile, vector] : llvm::zip(results, sums))
      b.store(vector, tile.buffer, tile.getOffset(row, 0));
  }

  Builder &b;
  MapOp op;
  Extent rows, columns;
  SmallVector<Tile> inputs, results;
  Value falseCondition;
  Operation *pageLoop = nullptr;
};

} // namespace

static void expandMap(Builder &b, MapOp op) { replaceOp(op, MapExpander(b, op).expand()); }

static void expandPartner(Builder &b, PartnerOp op) {
  Tile input = Tile::get(b, op.getInput()), result = Tile::create(b, op.getType());
  Extent tokens = input.getColumns();
  tokens.distributeChunks([&](Val chunk) {
    Val token = chunk + b.getLaneIds(), partner = token ^ 1;
    Val isLive = isInRange(partner - tokens.begin, tokens.end - tokens.begin);
    result.store(b.load(input.buffer, select(isLive, partner, token)), 0, chunk);
  });
  replaceOp(op, result.getTensor());
}

static void expandScalar(Builder &b, ScalarOp op) {
  replaceOp(op, Tile::get(b, op.getInput()).load(0, 0));
}

namespace {
struct ExpandMaps : impl::ExpandMapsBase<ExpandMaps> {
  void runOnOperation() override {
    if (failed(requireTiles(getOperation())))
      return signalPassFailure();
    rewriteEach(getOperation(), expandMap);
    rewriteEach(getOperation(), expandPartner);
    rewriteEach(getOperation(), expandScalar);
  }
};
} // namespace
} // namespace mlir::readkv
