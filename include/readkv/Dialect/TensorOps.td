// The algorithm: ops on the tensors of one work item.
#ifndef READKV_DIALECT_TENSOROPS_TD
#define READKV_DIALECT_TENSOROPS_TD

include "readkv/Dialect/Base.td"

def RowsOp : ReadKV_Op<TensorCategory, "rows",
    [RecursiveMemoryEffects, SingleBlock, NoTerminator, HasParent<"func::FuncOp">]> {
  let summary = "Runs its body once for each work item, in parallel";
  let description = [{
    A work item has one i32 coordinate for each of `sizes`. `max_tokens` bounds the end of its
    `readkv.span` or, if `floating`, the span's length. These operands size the launch, so each is a
    product of constants and dimensions of the kernel's arguments, which `arith.ceildivui` may
    divide by a constant.

    A split is a range of consecutive positions. With `interleaved`, a span of P pages has
    `S = ceil(P / pages in a split)` splits, and split s takes the pages s, s + S, s + 2 S and so on.

    ```mlir
    readkv.rows (%batch, %heads) max_tokens %capacity {
    ^bb0(%sequence: i32, %head: i32):
      ...
    }
    ```
  }];
  let arguments = (ins Variadic<Index>:$sizes, Index:$max_tokens, UnitAttr:$floating,
                       UnitAttr:$interleaved,
                       OptionalAttr<ScheduleAttr>:$schedule);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ` ` `(` $sizes `)` `max_tokens` $max_tokens (`floating` $floating^)? (`interleaved` $interleaved^)?
    (`schedule` $schedule^)? $region attr-dict
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The work item's `readkv.span`, or null.
    SpanOp getSpan();
    /// The last size, if it is a constant of at most `kMaxBudgetGroupSize`.
    std::optional<int64_t> getBudgetGroupSize();
  }];
}

def SpanOp : ReadKV_Op<TensorCategory, "span", [MemoryEffects<[MemWrite]>, HasParent<"RowsOp">]> {
  let summary = "Defines the token positions that `?` stands for in this work item";
  let description = [{
    The span is `begin <= position < end`, with `0 <= begin <= end`. A work item has at most one, before
    its first tensor. The write effect only keeps the op from being erased.
  }];
  let arguments = (ins I32:$begin, I32:$end);
  let assemblyFormat = "$begin `to` $end attr-dict";
}

def SpanFitsOp : ReadKV_Op<TensorCategory, "span_fits", [Pure, HasParent<"RowsOp">]> {
  let summary = "Whether the launch has capacity for the entire span";
  let description = [{
    A runtime may allocate fewer than `max_tokens` tokens for a work item, based on its caller's bound. Tokens
    that do not fit are dropped, so a kernel should then output NaN.
  }];
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def StartOp : ReadKV_Op<TensorCategory, "start", [MemoryEffects<[MemRead]>]> {
  let summary = "The position of the oldest token of a sequence";
  let arguments = (ins CacheType:$cache, I32:$sequence);
  let results = (outs I32:$result);
  let assemblyFormat = "$cache `[` $sequence `]` attr-dict `:` qualified(type($cache))";
}

def LengthOp : ReadKV_Op<TensorCategory, "length", [MemoryEffects<[MemRead]>]> {
  let summary = "The number of tokens of a sequence";
  let description = [{
    `valid` is false, and `length` 0, if the stored length is negative or exceeds `readkv.capacity`.
  }];
  let arguments = (ins CacheType:$cache, I32:$sequence);
  let results = (outs I32:$length, I1:$valid);
  let assemblyFormat = "$cache `[` $sequence `]` attr-dict `:` qualified(type($cache))";
}

def CapacityOp : ReadKV_Op<TensorCategory, "capacity", [Pure]> {
  let summary = "The number of tokens per sequence that the page table can address";
  let arguments = (ins CacheType:$cache);
  let results = (outs Index:$result);
  let assemblyFormat = "$cache attr-dict `:` qualified(type($cache))";
}

def CodesOfCache : TypesMatchWith<"the codes belong to the cache", "result", "cache",
                                  "::llvm::cast<CodesType>($_self).getCache()">;

def CodesOp : ReadKV_Op<TensorCategory, "codes", [Pure, CodesOfCache]> {
  let summary = "Selects the keys or values of one sequence and KV head";
  let arguments = (ins CacheType:$cache, I32:$sequence, I32:$head);
  let results = (outs CodesType:$result);
  let assemblyFormat = "$cache `[` $sequence `,` $head `]` attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def SlotsOp : ReadKV_Op<TensorCategory, "slots", [Pure, CodesOfCache]> {
  let summary = "Selects one head's keys or values in the entire page pool, with slots as positions";
  let description = [{ Several work items may write to different slots of one page concurrently. }];
  let arguments = (ins CacheType:$cache, I32:$head);
  let results = (outs CodesType:$result);
  let assemblyFormat = "$cache `[` $head `]` attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def PageTokensOp : ReadKV_Op<TensorCategory, "page_tokens", [Pure]> {
  let summary = "The number of tokens in a page";
  let arguments = (ins CacheType:$cache);
  let results = (outs I32:$result);
  let assemblyFormat = "$cache attr-dict `:` qualified(type($cache))";
}

class FunctionalOp<OpDocGroup category, string mnemonic, list<Trait> traits = [Pure]>
    : ReadKV_Op<category, mnemonic, traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def ScalesOp : FunctionalOp<TensorCategory, "scales", [MemoryEffects<[MemRead]>]> {
  let summary = "Each token's scale";
  let description = [{
    The result is `1x?` or `?x1`. A token whose page number is out of range has the scale NaN.
  }];
  let arguments = (ins CodesType:$codes);
  let results = (outs Matrix<[F32]>:$result);
}

def PrefixReadOp : FunctionalOp<TensorCategory, "prefix_read"> {
  let summary = "Truncates each item's codes to a depth";
  let description = [{
    `depths` is `1 x items`; without it, all stored bits are read. A depth is clamped to the range from 0 to the
    stored bits. `readkv.prefix_dot` rounds it down to whole digits of the uniform code. Memory is read by the op that
    uses the prefixes, and `readkv.prefix_dot` loads only the stored digits that they overlap.
  }];
  let arguments = (ins CodesType:$codes, Optional<Matrix<[I8]>>:$depths);
  let results = (outs PrefixesType:$result);
}

def PrefixDotOp : FunctionalOp<TensorCategory, "prefix_dot", [MemoryEffects<[MemRead]>]> {
  let summary = "The product of weights and dequantized prefixes";
  let description = [{
    `result[h][o] = sum over items i of weights[h][i] * centroid(prefix(i, o))`, without token
    scales. It computes both the logits and the weighted sum of values.

    The precision depends on the depth. At depths up to 5, or 6 with the uniform code, and below
    the stored bits, weights may have 8 bits, relative to the largest in a run of items, and Lloyd centroids
    7 or 8. At other depths both have 16. The schedule determines the order of summation.

    `balanced` asserts that the depths are monotonic in the weights, as those of `readkv.allocate` are. A weight times its
    item's cell width is then similar at all depths, so a run of the uniform code may mix depths, which is faster.

    The keys of the span's `latest` tokens, which should be few, are read at full depth and multiplied in float32.
  }];
  let arguments = (ins Matrix<[F32]>:$weights, PrefixesType:$prefixes, Optional<I32>:$latest,
                       UnitAttr:$balanced);
  let results = (outs Matrix<[F32]>:$result);
}

def TokenDotOp : FunctionalOp<SplitCategory, "token_dot", [MemoryEffects<[MemRead]>]> {
  let summary = "The `readkv.prefix_dot` and the scales of a few consecutive keys";
  let description = [{
    Column c of both results is the token at position `first + c`, or 0 if that is outside the span.
    The op runs once per work item, in float32, and loads the digits that its depths select of those tokens' pages.
  }];
  let arguments = (ins Matrix<[F32]>:$weights, PrefixesType:$prefixes, I32:$first);
  let results = (outs Matrix<[F32]>:$dots, Matrix<[F32]>:$scales);
}

def DecodeOp : FunctionalOp<TensorCategory, "decode", [MemoryEffects<[MemRead]>]> {
  let summary = "Dequantizes prefixes to their centroids, as `? x dim`";
  let arguments = (ins PrefixesType:$prefixes);
  let results = (outs Matrix<[F32]>:$result);
}

def EncodeOp : FunctionalOp<TensorCategory, "encode", [Pure, AllShapesMatch<["input", "result"]>]> {
  let summary = "The code of each number";
  let description = [{ The code is in the low bits of each byte. Cell edges are exact to 2^-23. }];
  let arguments = (ins Matrix<[F32]>:$input, CodeAttr:$code);
  let results = (outs Matrix<[I8]>:$result);
  let assemblyFormat = "$input `,` $code attr-dict `:` functional-type($input, $result)";
  let hasVerifier = 0;
}

def WriteOp : FunctionalOp<TensorCategory, "write", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Stores the span's codes and scales in the cache";
  let description = [{
    `encoded` is `? x dim` and `scales`, which are rounded to bfloat16, `? x 1`. Tokens whose page
    number is out of range are skipped.
  }];
  let arguments = (ins CodesType:$codes, Matrix<[I8]>:$encoded, Matrix<[F32]>:$scales);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}

def AllocateOp : ReadKV_Op<TensorCategory, "allocate", [Pure, AllShapesMatch<["weights", "result"]>]> {
  let summary = "Allocates a budget of bits to minimize the weighted distortion";
  let description = [{
    Starts each item at depth `from` and takes, `budget` times, the refinement with the largest positive
    gain `a_i (D(t_i) - D(t_i + 1))`, where D is the code's distortion. Gains are float32 products,
    and ties go to the lower index. This minimizes `sum a_i D(t_i)`. With the uniform code a
    refinement adds two bits, and is taken `floor(budget / 2)` times.

    With `roots`, `weights` holds the square root of each `a_i`, which doubles the range.

    With `binned`, which is for tokens, gains are compared at 32 bins per octave, and items 48
    octaves below the largest `a_i` are not read. The budget is still spent exactly, and the splits
    of a work item run in parallel.

    With `pooled`, the work items that differ only in their last coordinate form a *budget group*, which spends one
    budget on all its items. Its members must have the same budget and span.
  }];
  let arguments = (ins Matrix<[F32]>:$weights, I32:$budget, CodeAttr:$code, UnitAttr:$roots,
                       UnitAttr:$binned, UnitAttr:$pooled, DefaultValuedAttr<I32Attr, "0">:$from);
  let results = (outs Matrix<[I8]>:$result);
  let assemblyFormat = [{
    (`binned` $binned^)? (`roots` $roots^)? (`pooled` $pooled^)? $weights `,` $budget `,` $code
    (`from` $from^)? attr-dict `:` functional-type($weights, $result)
  }];
  let hasVerifier = 1;
}

def SoftmaxOp : FunctionalOp<TensorCategory, "softmax"> {
  let summary = "The base-2 softmax of each row of `heads x ?` logits";
  let description = [{
    `lse` is `log2(sum(exp2(logits)))`. If there is no token, or every logit is -inf, the
    probabilities are 0 and `lse` is -inf. With `coarse`, the probabilities may have only 10
    significant bits, which halves their traffic.
  }];
  let arguments = (ins Matrix<[F32]>:$logits, UnitAttr:$coarse);
  let results = (outs Matrix<[F32]>:$probabilities, Matrix<[F32]>:$lse);
}

def PartnerOp : FunctionalOp<TensorCategory, "partner", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Swaps the tokens at positions 2k and 2k + 1 of a `1 x ?` tensor";
  let description = [{ A token whose partner is outside the span is unchanged. }];
  let arguments = (ins AnyMatrix:$input);
  let results = (outs AnyMatrix:$result);
}

def ScalarOp : FunctionalOp<TensorCategory, "scalar"> {
  let summary = "The element of a `1 x 1` tensor";
  let arguments = (ins Matrix<[F32]>:$input);
  let results = (outs F32:$result);
}

def ProjectOp : ReadKV_Op<TensorCategory, "project"> {
  let summary = "Multiplies row vectors by one head's matrix";
  let description = [{ `matrices` is a dense `[heads, dim, dim]`, with dim a multiple of 16. A head out of
    range gives NaN. }];
  let arguments = (ins Matrix<[F32]>:$input, Arg<MemRefRankOf<[F32], [3]>, "", [MemRead]>:$matrices,
                       I32:$head);
  let results = (outs Matrix<[F32]>:$result);
  let assemblyFormat = [{
    $input `,` $matrices `[` $head `]` attr-dict `:` type($input) `,` type($matrices) `->` type($result)
  }];
  let hasVerifier = 1;
}

def MapOp : ReadKV_Op<TensorCategory, "map", [Pure, SingleBlock]> {
  let summary = "Element-wise arithmetic, with optional reductions";
  let description = [{
    Inputs and results broadcast along dimensions of size 1 to one shape. The body's arguments are an element
    of each input, then the row and column as i32; along `?` the index is the token's position. It may contain
    `arith` ops, `math.absf`, `exp2`, `fma`, `log2`, `sqrt` and `tanh`, and `scf.if` on conditions from
    outside, and yields one scalar for each result. 16-bit floats may only be converted, and
    integers divided only by positive constants. An `exp2` with exactly `fastmath<afn>` may have a relative error of 4%.

    | Kind | Result |
    |---|---|
    | `each` | every element |
    | `sum` | `rows x 1`: the sum of each row |
    | `max` | `rows x 1`: the largest number in each row, ignoring NaN, and at least the lowest finite one |
    | `norm` | `1 x columns`: the Euclidean norm of each column, free of overflow. It is the op's only result |
    | `column_sum` | `1 x columns`: the sum of each column. It is the op's only result |
    | `page_sum` | In `readkv.splits`, a page tensor: each row's sum over the tokens of each page, and 0 for padding. All the op's results have this kind |

    ```mlir
    %squares = readkv.map [sum] (%x) : (tensor<4x?xf32>) -> tensor<4x1xf32> {
    ^bb0(%element: f32, %row: i32, %column: i32):
      %square = arith.mulf %element, %element : f32
      readkv.yield %square : f32
    }
    ```
  }];
  let arguments = (ins Variadic<AnyMatrix>:$inputs,
                       TypedArrayAttrBase<ReductionAttr, "one kind per result">:$kinds);
  let results = (outs Variadic<AnyMatrix>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<Kinds>($kinds) `(` $inputs `)` attr-dict `:` functional-type($inputs, $results) $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    Reduction getKind(unsigned result) { return cast<ReductionAttr>(getKinds()[result]).getValue(); }
    bool isElementwise();
    bool sumsPages();
    /// The shape that inputs and results broadcast to.
    std::array<int64_t, 2> getDomain();
  }];
}

def YieldOp : ReadKV_Op<TensorCategory, "yield", [Pure, Terminator, ParentOneOf<["MapOp", "SplitsOp"]>]> {
  let summary = "Ends the body of `readkv.map` or `readkv.splits`";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Array : MemRefOf<[F32, F16, BF16, I8, I16, I32]>;

def LoadOp : ReadKV_Op<TensorCategory, "load", [ AttrSizedOperandSegments]> {
  let summary = "Reads a matrix out of an array";
  let description = [{
    Element (r, c) is at `indices`, with r added along array dimension `axes[0]` and c along
    `axes[1]`. Along `?`, what is added is the token's position; an axis of -1 adds nothing. With a
    `period`, `r % period` is added along `axes[0]` and `r / period` along `axes[2]`. Elements outside
    the array are `padding`, or 0. Floats widen to float32.
  }];
  let arguments = (ins Arg<Array, "", [MemRead]>:$array, Variadic<I32>:$indices, Optional<F32>:$padding,
                       DenseI32ArrayAttr:$axes, OptionalAttr<I32Attr>:$period);
  let results = (outs AnyMatrix:$result);
  let assemblyFormat = [{
    $array `[` $indices `]` `along` $axes (`period` $period^)? (`padding` $padding^)? attr-dict `:`
    type($array) `->` type($result)
  }];
  let hasVerifier = 1;
}

def StoreOp : ReadKV_Op<TensorCategory, "store"> {
  let summary = "Writes a matrix into an array";
  let description = [{
    Elements are addressed as for `readkv.load`, and those outside the array are skipped. Floats that
    are narrowed saturate at the type's largest value.
  }];
  let arguments = (ins AnyMatrix:$value, Arg<Array, "", [MemWrite]>:$array, Variadic<I32>:$indices,
                       DenseI32ArrayAttr:$axes, OptionalAttr<I32Attr>:$period);
  let assemblyFormat = [{
    $value `,` $array `[` $indices `]` `along` $axes (`period` $period^)? attr-dict `:`
    type($value) `,` type($array)
  }];
  let hasVerifier = 1;
}

#endif // READKV_DIALECT_TENSOROPS_TD
