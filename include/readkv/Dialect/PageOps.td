// Ops on the pages of one split.
#ifndef READKV_DIALECT_PAGEOPS_TD
#define READKV_DIALECT_PAGEOPS_TD

include "readkv/Dialect/TensorOps.td"

def PageBoundsOp : FunctionalOp<SplitCategory, "page_bounds",
    [Pure, HasParent<"SplitsOp">, AllTypesMatch<["begins", "ends"]>]> {
  let summary = "The positions of the split's tokens in each of its pages";
  let description = [{
    The results are page tensors of one row. Page p holds the positions from `begins[p]` to `ends[p]`.
    They are equal for padding.
  }];
  let results = (outs Matrix<[I32]>:$begins, Matrix<[I32]>:$ends);
}

def RefineOp : FunctionalOp<SplitCategory, "refine",
    [MemoryEffects<[MemRead]>, HasParent<"SplitsOp">, AllTypesMatch<["dots", "result"]>]> {
  let summary = "Reads the keys of some pages deeper";
  let description = [{
    Row j of `depths` holds the channels' depths at *level* j. They are even, are stored, are monotonic in the weights as for a
    `balanced` product, and do not decrease with j. `dots` is the `readkv.prefix_dot` of `weights` and the uniform `codes` at level 0. The result
    is that product with each page at the level that the page tensor `levels` specifies, clamped to the valid range.

    The digits of level 0 are expected in a hardware cache, and may be loaded again. The result reuses the buffer of `dots`, which
    must have no later use.
  }];
  let arguments = (ins Matrix<[F32]>:$dots, Matrix<[F32]>:$weights, CodesType:$codes,
                       Matrix<[I8]>:$depths, Matrix<[I32]>:$levels);
  let results = (outs Matrix<[F32]>:$result);
}

def StoreByPageOp : ReadKV_Op<SplitCategory, "store_by_page", [MemoryEffects<[MemWrite]>, HasParent<"SplitsOp">]> {
  let summary = "Writes one row of a table into an array for each page of the split";
  let description = [{
    For the split's page p, which is page n of the sequence, row `levels[p]` of `table` goes to
    `array[indices..., n]`. Elements outside the array are skipped.
  }];
  let arguments = (ins Matrix<[I8]>:$table, Matrix<[I32]>:$levels, MemRefOf<[I8]>:$array,
                       Variadic<I32>:$indices);
  let assemblyFormat = [{
    $table `[` $levels `]` `,` $array `[` $indices `]` attr-dict `:` type($table) `,` type($levels) `,`
    type($array)
  }];
  let hasVerifier = 1;
}

#endif // READKV_DIALECT_PAGEOPS_TD
