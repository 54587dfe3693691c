// The product with the uniform code as a list of digits. The code is linear, so each digit of an item
// is an item of its own, and one loop serves all depths.
#ifndef READKV_DIALECT_DIGITOPS_TD
#define READKV_DIALECT_DIGITOPS_TD

include "readkv/Dialect/Base.td"

class DigitOp<string mnemonic> : ReadKV_Op<LaneCategory, mnemonic> {
  let hasVerifier = 1;
}

def ListDigitsOp : DigitOp<"list_digits"> {
  let summary = "Lists the digits that are read of the items from `begin` to `end`";
  let description = [{
    The list starts at `entries[first_entry]`. An entry encodes an item, the index of one of its
    digits in a page, and that digit's multiplier. The list is padded with zero multipliers to whole steps
    of 32 entries, and `step_counts[list]` receives the number of steps. A list of channels has at least one.
    The depths start at `depths[first_depth]`. Without `depths`, all digits are listed.

    With `refines`, the list has the digits that those depths add to the depths from `depths[0]`. That includes a first
    digit that was previously the only one read, since its multiplier changes.
  }];
  let arguments = (ins WrittenBuffer<[I32]>:$entries, I32:$first_entry, WrittenBuffer<[I32]>:$step_counts,
                       I32:$list, I32:$begin, I32:$end, I32:$first_depth,
                       Arg<Optional<Buffer<[I8]>>, "", [MemRead]>:$depths,
                       TypeAttrOf<CodesType>:$codes, UnitAttr:$refines);
  let assemblyFormat = NamedBuffers<["entries", "step_counts"]>.format
    # "(`depths` `(` $depths^ `:` type($depths) `)`)?"
    # NamedScalars<["first_entry", "list", "begin", "end", "first_depth"]>.format # "attr-dict";
}

def PackDigitWeightsOp : DigitOp<"pack_digit_weights"> {
  let summary = "Computes the weights of one step of `entries` ahead of `readkv.multiply_digits`";
  let description = [{
    The weights of head h start at `weights[h * weight_stride]`. `packed` receives the MMA operands
    for all heads.
  }];
  let arguments = (ins ReadBuffer<[I32]>:$entries, I32:$step, ReadBuffer<[I16]>:$weights, WrittenBuffer<[I32]>:$packed,
                       TypeAttrOf<CodesType>:$codes, I32Attr:$heads, I32Attr:$weight_stride);
  let assemblyFormat = NamedBuffers<["entries", "weights", "packed"]>.format
    # NamedScalars<["step"]>.format # "attr-dict";
}

def MultiplyDigitsOp : DigitOp<"multiply_digits"> {
  let summary = "Multiplies the digits of a list by the weights of one block of heads";
  let description = [{
    The op covers the heads from `head`, and the outputs in sector `slice` of each digit. The digits of
    item i start at byte `page_offsets[first_page + i / items per page]` of `page_pool`. `weights` is the input
    or the result of `readkv.pack_digit_weights`.

    The results of head h start at `totals[totals_offset + h * totals_stride]`. Integer results are added
    atomically. Float results are multiplied by `scales[h]` and stored, or with `accumulates`, added. A list has at
    least one step and at most 512 items.
  }];
  let arguments = (ins ReadBuffer<[I8]>:$page_pool, ReadBuffer<[I64]>:$page_offsets, I32:$first_page, I32:$slice,
                       ReadBuffer<[I32]>:$entries, I32:$first_entry, I32:$step_count,
                       ReadBuffer<[I16, I32]>:$weights, ReadBuffer<[F32]>:$scales, I32:$head,
                       UpdatedBuffer<[I32, F32]>:$totals, I32:$totals_offset, TypeAttrOf<CodesType>:$codes,
                       I32Attr:$heads, I32Attr:$weight_stride, I32Attr:$totals_stride,
                       UnitAttr:$accumulates);
  let assemblyFormat = NamedBuffers<["page_pool", "page_offsets", "entries", "weights", "scales", "totals"]>.format
    # NamedScalars<["first_page", "slice", "first_entry", "step_count", "head", "totals_offset"]>.format # "attr-dict";
}

#endif // READKV_DIALECT_DIGITOPS_TD
