// Ops on the splits of a work item, and the ops that merge their results.
#ifndef READKV_DIALECT_SPLITOPS_TD
#define READKV_DIALECT_SPLITOPS_TD

include "readkv/Dialect/TensorOps.td"

def SplitsOp : ReadKV_Op<SplitCategory, "splits", [RecursiveMemoryEffects, SingleBlock, HasParent<"RowsOp">]> {
  let summary = "Runs its body for each split of the work item's span, in parallel";
  let description = [{
    The body's arguments are the position of its tile's first token, and the range of tile indices that lie in
    the span. In the body, `?`, every reduction, `readkv.softmax` and `readkv.allocate` cover only that range. Each
    result stacks the yielded tensors along a new first dimension. An empty span has one split.
  }];
  let results = (outs Variadic<Stacked>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`->` type($results)^)? $region attr-dict";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The type that stacks one `slice` for each split.
    static RankedTensorType stack(Type slice);
    static RankedTensorType unstack(Type stacked);
  }];
}

def SplitSliceOp : ReadKV_Op<SplitCategory, "split_slice", [Pure]> {
  let summary = "The current split's slice of a stacked tensor or of a `per_split` buffer";
  let arguments = (ins AnyTypeOf<[Stacked, AnyMemRef]>:$stacked);
  let results = (outs AnyTypeOf<[AnyMatrix, AnyMemRef]>:$result);
  let assemblyFormat = "$stacked attr-dict `:` type($stacked) `->` type($result)";
  let hasVerifier = 1;
}

def MergeOp : ReadKV_Op<SplitCategory, "merge", [Pure]> {
  let summary = "The sum or maximum of the splits' partial results, in a fixed order";
  let arguments = (ins ReductionAttr:$kind, 3DTensorOf<[F32]>:$partials);
  let results = (outs Matrix<[F32]>:$result);
  let assemblyFormat = "$kind $partials attr-dict `:` type($partials) `->` type($result)";
  let hasVerifier = 1;
}

def MergeSoftmaxOp : FunctionalOp<SplitCategory, "merge_softmax",
    [Pure, AllTypesMatch<["maxima", "sum_exps"]>, AllTypesMatch<["max", "sum_exp"]>]> {
  let summary = "Merges the splits' softmax states";
  let description = [{
    For each head, a state is the maximum logit and the sum of `exp2(logit - max)`.
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$maxima, 3DTensorOf<[F32]>:$sum_exps);
  let results = (outs Matrix<[F32]>:$max, Matrix<[F32]>:$sum_exp);
}

def MergeMeansOp : FunctionalOp<SplitCategory, "merge_means"> {
  let summary = "Merges the splits' softmax-weighted means";
  let description = [{
    `lses` holds each split's base-2 log-sum-exp for each head. The results are the mean under the softmax
    of the entire span, and its log-sum-exp. A head that sees no token gets 0 and -inf.
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$means, 3DTensorOf<[F32]>:$lses);
  let results = (outs Matrix<[F32]>:$mean, Matrix<[F32]>:$lse);
}

def AllocateStackedOp : ReadKV_Op<SplitCategory, "allocate_stacked", [Pure, AllShapesMatch<["weights", "result"]>]> {
  let summary = "The exact `readkv.allocate` over the tokens of all splits";
  let description = [{ The tokens are those from `begin` to `end`, counted from the first split's start. }];
  let arguments = (ins 3DTensorOf<[F32]>:$weights, I32:$begin, I32:$end, I32:$budget, CodeAttr:$code,
                       UnitAttr:$roots, UnitAttr:$pooled, DefaultValuedAttr<I32Attr, "0">:$from);
  let results = (outs 3DTensorOf<[I8]>:$result);
  let assemblyFormat = [{
    (`roots` $roots^)? $weights `[` $begin `to` $end `]` `,` $budget `,` $code attr-dict `:`
    functional-type($weights, $result)
  }];
  let hasVerifier = 1;
}

def HistogramOp : FunctionalOp<SplitCategory, "histogram"> {
  let summary = "First step of a binned allocation: counts one split's weights by log-weight";
  let description = [{
    A *log-weight* is the logarithm of `a_i`, at 32 bins per octave, or 0 for a zero weight. `counts[b]` is the
    number of tokens b bins below the first multiple of 128 above `max_log_weight`. That alignment lets the
    splits' histograms be added in whole vectors.
  }];
  let arguments = (ins Matrix<[F32]>:$weights, UnitAttr:$roots);
  let results = (outs Matrix<[I16]>:$log_weights, Matrix<[I32]>:$max_log_weight, Matrix<[I16]>:$counts);
  let extraClassDeclaration = [{
    static constexpr int kBinsPerOctave = 32;
    static constexpr int kRange = 48 * kBinsPerOctave, kAlignment = 128;
    static constexpr int kBins = kRange + kAlignment;
  }];
}

def ThresholdOp : FunctionalOp<SplitCategory, "threshold"> {
  let summary = "Second step: finds the log-weight at which the budget is exhausted";
  let description = [{
    A refinement ranks a fixed number of bins below its token's log-weight, so one histogram covers
    all depths. Each split gets three fields: the minimum log-weight that is read, the threshold that a
    refinement must exceed, and the number of refinements equal to the threshold that the split takes.
  }];
  let arguments = (ins 3DTensorOf<[I32]>:$max_log_weights, 3DTensorOf<[I16]>:$counts, I32:$budget,
                       CodeAttr:$code, UnitAttr:$pooled, DefaultValuedAttr<I32Attr, "0">:$from);
  let results = (outs 3DTensorOf<[I32]>:$thresholds);
  let extraClassDeclaration = [{ enum Field { kMinLogWeight, kThreshold, kTieCount, kFieldCount }; }];
}

def AssignDepthsOp : FunctionalOp<SplitCategory, "assign_depths"> {
  let summary = "Third step: converts one split's log-weights to depths";
  let arguments = (ins Matrix<[I16]>:$log_weights, Matrix<[I32]>:$threshold, CodeAttr:$code,
                       DefaultValuedAttr<I32Attr, "0">:$from);
  let results = (outs Matrix<[I8]>:$result);
}

#endif // READKV_DIALECT_SPLITOPS_TD
