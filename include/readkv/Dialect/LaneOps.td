// Buffers, subgroups, and the primitives that each target lowers.
#ifndef READKV_DIALECT_LANEOPS_TD
#define READKV_DIALECT_LANEOPS_TD

include "readkv/Dialect/Base.td"

def PhaseOp : ReadKV_Op<LaneCategory, "phase",
    [RecursiveMemoryEffects, SingleBlock, NoTerminator, HasParent<"RowsOp">]> {
  let summary = "Code that one thread or block runs without waiting for others";
  let description = [{
    A work item's phases run in order, and exchange data only through workspace buffers. A `per_split`
    phase runs once for each split, and has the block arguments of a `readkv.splits`. An `after_sync` phase
    starts when all members of the budget group have finished the previous phase.
  }];
  let arguments = (ins UnitAttr:$per_split, UnitAttr:$after_sync);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`per_split` $per_split^)? (`after_sync` $after_sync^)? $region attr-dict";
  let hasRegionVerifier = 1;
}

def BufferOp : ReadKV_Op<LaneCategory, "buffer"> {
  let summary = "Uninitialized memory for a work item or a split";
  let description = [{
    A `per_split` buffer holds `size` elements for each split. The type's memory space is a
    `#readkv.space`, or absent if either is allowed. `readkv-plan-memory` selects the space and sets
    `offset`: the byte offset in scratch memory, or in the workspace of one work item or split.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$size, UnitAttr:$per_split,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset);
  let results = (outs Res<MemRefRankOf<[AnyInteger, AnyFloat], [1]>, "", [MemAlloc]>:$result);
  let assemblyFormat = "$size (`per_split` $per_split^)? (`at` $offset^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kAlignment = 128;
    /// The aligned size of the buffer, or of one split's slice of it.
    int64_t getByteSize();
    std::optional<MemorySpace> getSpace();
  }];
}

def SubgroupForOp : ReadKV_Op<LaneCategory, "subgroup_for", [RecursiveMemoryEffects, SingleBlock, NoTerminator]> {
  let summary = "A parallel loop of `count` jobs over the subgroups, followed by a barrier";
  let description = [{
    Job j runs in subgroup `j mod subgroups`. In a job, scalars are uniform across lanes, and a `vector`
    of n times the schedule's `lanes` has n adjacent elements per lane; it is loaded and stored
    at multiples of n. Only jobs write memory. A lane may read back its own stores; other lanes' stores
    are visible after the op. Code between these ops runs in every subgroup.
  }];
  let arguments = (ins I32:$count);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$count $region attr-dict";
  let hasRegionVerifier = 1;
}

def PerLaneOp : ReadKV_Op<LaneCategory, "per_lane",
    [RecursiveMemoryEffects, SingleBlock, NoRegionArguments, NoTerminator]> {
  let summary = "Code that each lane of a subgroup runs on its own values";
  let description = [{
    Outside this op, a scalar is uniform across lanes and a vector spans the subgroup. Inside it, both belong
    to one lane. The two cannot be mixed: the op has no results, its body may use no vector from outside, and
    it may contain no op on subgroup-wide vectors. On a GPU, only its body may contain NVVM ops until
    `readkv-distribute-to-warps` makes all code per-lane.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict";
  let hasRegionVerifier = 1;
}

def SplitCountOp : ReadKV_Op<LaneCategory, "split_count", [Pure]> {
  let summary = "The number of splits in the work item's span";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def WorkspaceIndexOp : ReadKV_Op<LaneCategory, "workspace_index", [Pure, SameOperandsAndResultType]> {
  let summary = "The index of a split's slice in each `per_split` buffer";
  let description = [{ The slices of interleaved splits may wrap around a ring buffer that all work items share. }];
  let arguments = (ins AnyTypeOf<[I32, FixedVectorOfRankAndType<[1], [I32]>]>:$split);
  let results = (outs AnyTypeOf<[I32, FixedVectorOfRankAndType<[1], [I32]>]>:$result);
  let assemblyFormat = "$split attr-dict `:` type($result)";
}

def BudgetGroupBarrierOp : ReadKV_Op<LaneCategory, "budget_group_barrier",
    [MemoryEffects<[MemRead, MemWrite]>, HasParent<"RowsOp">]> {
  let summary = "Waits for the budget group: the work items that differ only in their last coordinate";
  let hasVerifier = 1;
  let assemblyFormat = "attr-dict";
}

def BudgetGroupBufferOp : ReadKV_Op<LaneCategory, "budget_group_buffer", [Pure, AllTypesMatch<["buffer", "result"]>]> {
  let summary = "The instance of `buffer` that belongs to another member of the budget group";
  let description = [{ It has the contents that it had at the last `readkv.budget_group_barrier`. }];
  let arguments = (ins Buffer<[AnyInteger, AnyFloat]>:$buffer, I32:$member);
  let results = (outs Buffer<[AnyInteger, AnyFloat]>:$result);
  let hasVerifier = 1;
  let assemblyFormat = "$buffer `[` $member `]` attr-dict `:` type($result)";
}

class BufferStepOp<string mnemonic, list<Trait> traits = []> : ReadKV_Op<LaneCategory, mnemonic, traits> {
  let hasVerifier = 1;
}

def CopyOp : BufferStepOp<"copy"> {
  let summary = "Copies `bytes` bytes between a workspace buffer and its copy in scratch memory";
  let description = [{
    Every subgroup runs it in a `readkv.subgroup_for`, and copies a part. The copy is complete after that loop.
  }];
  let arguments = (ins UpdatedBuffer<[AnyInteger, AnyFloat]>:$workspace, UpdatedBuffer<[AnyInteger, AnyFloat]>:$scratch,
                       I64Attr:$bytes, UnitAttr:$to_scratch);
  let assemblyFormat = NamedBuffers<["workspace", "scratch"]>.format
    # "attr-dict";
}

def ListByDepthOp : BufferStepOp<"list_by_depth"> {
  let summary = "Lists the items from `begin` to `end` by decreasing depth";
  let description = [{
    The stored depth is one refinement of `refinement_bits` bits for each element of `units`. The items that are
    k refinements below it fill `items` from `bounds[k]` to `bounds[k + 1]`, in order, with `units[k]` in `factors`.
    Each depth is padded to whole steps with its last item and a factor of 0. Items of depth 0 are omitted.
  }];
  let arguments = (ins ReadBuffer<[I8]>:$depths, I32:$begin, I32:$end, WrittenBuffer<[I32]>:$items,
                       WrittenBuffer<[F32]>:$factors, UpdatedBuffer<[I32]>:$bounds, PositiveI32Attr:$capacity,
                       DenseF32ArrayAttr:$units, DefaultValuedAttr<PositiveI32Attr, "1">:$refinement_bits);
  let assemblyFormat = NamedBuffers<["depths", "items", "factors", "bounds"]>.format
    # NamedScalars<["begin", "end"]>.format # "attr-dict";
}

def PackRunOp : BufferStepOp<"pack_run"> {
  let summary = "Gathers and quantizes one head's weights for a run of the list";
  let description = [{
    `weights[weight_offset + items[i]] * factors[i]`, for i from `begin` to `end`, are quantized into `packed` from
    `packed_offset`. `scales[scale_index]` receives their scale. `sums[scale_index]` receives the zero-point correction
    for integer centroids n, from `-range` to `range - 1`, that represent `n + 1/2` and are stored as
    `n + bias`. Integer weights are scaled so that the sum of products fits 32 bits, or for
    `readkv.dot pairs`, 16 bits. If the items are `consecutive`, the weights are loaded as vectors.
    With `varies_range`, an item's range and bias are the largest power of two up to `1 / factors[i]`.
    `scale_index` equals the index of the enclosing job.
  }];
  let arguments = (ins ReadBuffer<[F32]>:$weights, I32:$weight_offset, ReadBuffer<[I32]>:$items,
                       ReadBuffer<[F32]>:$factors, I32:$begin, I32:$end, WrittenBuffer<[I8, I16, F16]>:$packed,
                       I32:$packed_offset, WrittenBuffer<[F32]>:$scales, WrittenBuffer<[I32]>:$sums,
                       I32:$scale_index, PositiveI32Attr:$run, PositiveI32Attr:$range, I32Attr:$bias,
                       UnitAttr:$consecutive, UnitAttr:$varies_range);
  let assemblyFormat = NamedBuffers<["weights", "items", "factors", "packed", "scales", "sums"]>.format
    # NamedScalars<["weight_offset", "begin", "end", "packed_offset", "scale_index"]>.format # "attr-dict";
}

def StreamOp : ReadKV_Op<LaneCategory, "stream",
    [RecursiveMemoryEffects, SingleBlock, NoRegionArguments, NoTerminator]> {
  let summary = "Loads a list's planes for the `readkv.multiply_run` ops in its body";
  let description = [{
    The planes of list position i start at byte `base + addresses[i]` of `page_pool`. The first
    `bounds[k + 1]` positions are at most k refinements below the stored depth. The runs traverse the list in order,
    and take every `workers`-th step from step `worker`. On a CPU, `queue` holds the cache lines
    and the state of a prefetch queue.
  }];
  let arguments = (ins ReadBuffer<[I8]>:$page_pool, I64:$base, ReadBuffer<[I32, I64]>:$addresses,
                       ReadBuffer<[I32]>:$bounds, I32:$worker,
                       Arg<Variadic<Buffer<[I64]>>, "", [MemRead, MemWrite]>:$queue,
                       TypeAttrOf<CodesType>:$codes, PositiveI32Attr:$workers);
  let assemblyFormat = NamedBuffers<["page_pool", "addresses", "bounds"]>.format
    # "(`queue` `(` $queue^ `:` type($queue) `)`)?"
    # NamedScalars<["base", "worker"]>.format # "attr-dict-with-keyword $region";
  let regions = (region SizedRegion<1>:$region);
  let hasVerifier = 1;
}

def MultiplyRunOp : BufferStepOp<"multiply_run"> {
  let summary = "Adds the product of one run's weights and prefixes to `totals`";
  let description = [{
    List positions from `bounds[k]` to `bounds[k + 1]` have depth `depths[k]`. Head h has its weights at
    `packed[h * packed_stride + packed_offset + i]`, its scale and sum at `scale_index + h`, and its results
    from `totals[totals_offset + h * totals_stride]`, in the order in which the target unpacks them.
    The op covers one block of heads, from `head`.
  }];
  let arguments = (ins ReadBuffer<[I8, I16, F16]>:$packed, I32:$packed_offset, ReadBuffer<[F32]>:$scales,
                       ReadBuffer<[I32]>:$sums, I32:$scale_index, UpdatedBuffer<[F32]>:$totals,
                       I32:$totals_offset, I32:$head, Variadic<I32>:$bounds, DenseI32ArrayAttr:$depths,
                       I32Attr:$heads, PositiveI32Attr:$run, I32Attr:$packed_stride, I32Attr:$totals_stride);
  let assemblyFormat = NamedBuffers<["packed", "scales", "sums", "totals"]>.format
    # NamedScalars<["packed_offset", "scale_index", "totals_offset", "head", "bounds"]>.format # "attr-dict";
  let extraClassDeclaration = [{
    StreamOp getStream();
    /// Whether weights and centroids have 16 bits.
    bool isWide() { return getPacked().getType().getElementTypeBitWidth() == 16; }
  }];
}

def Words : AnyTypeOf<[I32, FixedVectorOfRankAndType<[1], [I32]>]>;
class AtMost<int count> : AttrConstraint<
  CPred<"::llvm::cast<::mlir::DenseArrayAttr>($_self).size() <= " # count>,
  "with at most " # count # " elements">;
def Bytes : FixedVectorOfRankAndType<[1], [I8]>;
def Dwords : FixedVectorOfRankAndType<[1], [I32]>;

def CodeFieldsOp : ReadKV_Op<LaneCategory, "code_fields", [Pure, SameOperandsAndResultType]> {
  let summary = "The bit transpose: gathers each code's bits into one field";
  let description = [{
    Operand k holds code bits `k * digit` onward, `digit` of them for each output, as they are
    stored. The results, n of them, have fields of `n * digit` bits, 4 or 8: field m of result j has
    bits `first` to `last` of output `m * n + j`, at its low end. If `swizzled`, code bit p is
    at bit `p xor j` of the field instead.
  }];
  let arguments = (ins Variadic<Words>:$digits, I32Attr:$digit, I32Attr:$first, I32Attr:$last,
                       UnitAttr:$swizzled);
  let results = (outs Variadic<Words>:$fields);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def SelectBitsOp : ReadKV_Op<LaneCategory, "select_bits", [Pure, SameOperandsAndResultType]> {
  let summary = "The bits of `set` where `mask` is set, and of `clear` elsewhere";
  let arguments = (ins Words:$set, Words:$clear, I32Attr:$mask);
  let results = (outs Words:$result);
  let assemblyFormat = "$mask `,` $set `,` $clear attr-dict `:` type($result)";
}

def MoveBitsOp : ReadKV_Op<LaneCategory, "move_bits", [Pure, SameOperandsAndResultType]> {
  let summary = "Bit k of each byte becomes its bit `sources[k]`, or 0 where that is -1 or absent";
  let arguments = (ins Bytes:$input, ConfinedAttr<DenseI32ArrayAttr, [AtMost<8>]>:$sources);
  let hasVerifier = 1;
  let results = (outs Bytes:$result);
  let assemblyFormat = "$input `,` $sources attr-dict `:` type($result)";
}

def LookupOp : ReadKV_Op<LaneCategory, "lookup", [Pure, SameOperandsAndResultType]> {
  let summary = "Looks up each byte in a table of at most 128 entries";
  let arguments = (ins Bytes:$indices,
    ConfinedAttr<DenseI8ArrayAttr, [AtMost<128>]>:$table);
  let hasVerifier = 1;
  let results = (outs Bytes:$result);
  let assemblyFormat = "$indices `,` $table attr-dict `:` type($result)";
}

def DotOp : ReadKV_Op<LaneCategory, "dot", [Pure, SameOperandsAndResultType]> {
  let summary = "Adds to each word of `sums` the dot product of the elements packed in two words";
  let description = [{
    The elements are four signed bytes, or if `wide`, two signed 16-bit numbers. On x86, the bytes of
    `centroids` are unsigned.

    With `pairs`, each half of a word adds its two products of bytes separately, with wraparound. Centroids
    must then be from 0 to 127.
  }];
  let arguments = (ins Dwords:$sums, Dwords:$centroids, Dwords:$weights, UnitAttr:$wide, UnitAttr:$pairs);
  let hasVerifier = 1;
  let results = (outs Dwords:$result);
  let assemblyFormat = "(`wide` $wide^)? (`pairs` $pairs^)? operands attr-dict `:` type($result)";
}

def ScanOp : ReadKV_Op<LaneCategory, "scan", [Pure, SameOperandsAndResultType]> {
  let summary = "The inclusive prefix sum across lanes";
  let arguments = (ins Dwords:$input);
  let results = (outs Dwords:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def AtomicIncrementOp : ReadKV_Op<LaneCategory, "atomic_increment"> {
  let summary = "Each lane atomically adds 1 to `counters[index]`";
  let arguments = (ins UpdatedBuffer<[I32]>:$counters, Dwords:$indices);
  let hasVerifier = 1;
  let assemblyFormat = "$counters `[` $indices `]` attr-dict `:` type(operands)";
}

def AtomicXorOp : ReadKV_Op<LaneCategory, "atomic_xor", [AllShapesMatch<["indices", "bits"]>]> {
  let summary = "Each lane whose `bits` are not 0 atomically XORs them into `words[index]`";
  let arguments = (ins UpdatedBuffer<[I32]>:$words, FixedVectorOfRankAndType<[1], [I64]>:$indices,
                       Dwords:$bits);
  let assemblyFormat = "$words `[` $indices `]` `,` $bits attr-dict `:` type(operands)";
}

def PrefetchOp : ReadKV_Op<LaneCategory, "prefetch", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Each lane prefetches the cache line of `array[index]` into a GPU's L2 cache";
  let description = [{ The op changes no memory. Its write effect keeps it from being erased. }];
  let arguments = (ins Buffer<[AnyInteger, AnyFloat]>:$array, FixedVectorOfRankAndType<[1], [I64]>:$indices);
  let assemblyFormat = "$array `[` $indices `]` attr-dict `:` type(operands)";
}

def BucketAppendOp : BufferStepOp<"bucket_append"> {
  let summary = "In lane order, each lane stores `first + lane` at `lists[ends[key]]` and increments `ends[key]`";
  let description = [{
    The key `count` marks a discarded lane, whose store is optional. On a CPU, up to one vector past each end
    may be overwritten.
  }];
  let arguments = (ins Dwords:$keys, I32:$first, WrittenBuffer<[I16]>:$lists, UpdatedBuffer<[I32]>:$ends,
                       I32Attr:$count);
  let assemblyFormat = NamedBuffers<["keys", "lists", "ends"]>.format
    # NamedScalars<["first"]>.format # "attr-dict";
}

#endif // READKV_DIALECT_LANEOPS_TD
