#ifndef READKV_DIALECT_BASE_TD
#define READKV_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def ReadKV_Dialect : Dialect {
  let name = "readkv";
  let cppNamespace = "::mlir::readkv";
  let summary = "Attention over a progressively coded KV cache";
  let description = [{
    A kernel is a `func.func` over memrefs and scalars that contains one `readkv.attention`,
    `readkv.append`, `readkv.dequantize`, `readkv.merge_attention` or `readkv.rows`. The ops form four categories.

    | Category | Written by | Describes |
    |---|---|---|
    | Call ops | Users | A complete attend, append, dequantize or merge call |
    | Tensor ops | Users | The algorithm, on the tensors of one *work item*: one iteration of `readkv.rows` |
    | Split ops | Passes | A work item's tokens, partitioned into *splits* that run in parallel |
    | Lane ops | Passes | Buffers, subgroups and the primitives that each target lowers |

    In attention, a work item is one query token of one sequence and KV head. Tensors have two
    dimensions. `?` stands for the tokens of the enclosing `readkv.span`, or inside `readkv.splits` for those of one
    split. There, a *page tensor* has 32 columns: one for each page of the split, followed by padding.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

// The reference sorts its sections by their summaries, so these are numbered.
def CallCategory : OpDocGroup {
  let summary = "1. Call ops";
  let description = [{ A standard kernel is one of these ops, on a `readkv.cache`. }];
}

def TensorCategory : OpDocGroup {
  let summary = "2. Tensor ops";
  let description = [{
    A hand-written kernel is a `readkv.rows` that contains these ops. The compiler reorders the ops of a
    `readkv.rows` that has a `readkv.span`, so such a kernel must not write an array that it reads, or the
    keys or values of a cache if it reads them. `readkv-verify-kernel` checks that. Different arguments
    must not overlap.
  }];
}

def SplitCategory : OpDocGroup {
  let summary = "3. Split ops";
  let description = [{ Passes create these ops. They partition a span, and merge the results. }];
}

def LaneCategory : OpDocGroup {
  let summary = "4. Lane ops";
  let description = [{ Passes create these ops. They work on buffers, with subgroups of lanes. }];
}

class ReadKV_Op<OpDocGroup category, string mnemonic, list<Trait> traits = []>
    : Op<ReadKV_Dialect, mnemonic, traits> {
  let opDocGroup = category;
}

// Parts of an assembly format that print each operand as `name(%value)` or `name(%value : type)`.
class NamedScalars<list<string> names> {
  string format = !interleave(!foreach(name, names, " `" # name # "` `(` $" # name # " `)` "), "");
}
class NamedBuffers<list<string> names> {
  string format = !interleave(
      !foreach(name, names, " `" # name # "` `(` $" # name # " `:` type($" # name # ") `)` "), "");
}

//===- Enums -------------------------------------------------------------------------------------===//

class ReadKV_Enum<string name, string summary, list<I32EnumCase> cases>
    : I32Enum<name, summary, cases> {
  let cppNamespace = "::mlir::readkv";
}

def Side : ReadKV_Enum<"Side", "keys or values", [
  I32EnumCase<"Keys", 0, "keys">, I32EnumCase<"Values", 1, "values">]>;

def Reduction : ReadKV_Enum<"Reduction", "how a result combines elements", [
  I32EnumCase<"None", 0, "each">, I32EnumCase<"Sum", 1, "sum">, I32EnumCase<"Max", 2, "max">,
  I32EnumCase<"Norm", 3, "norm">, I32EnumCase<"PageSum", 4, "page_sum">,
  I32EnumCase<"ColumnSum", 5, "column_sum">]>;

def Reader : ReadKV_Enum<"Reader", "how depths are chosen", [
  I32EnumCase<"Adaptive", 0, "adaptive">, I32EnumCase<"Restricted", 1, "restricted">,
  I32EnumCase<"Full", 2, "full">]>;

def Budget : ReadKV_Enum<"Budget", "which tokens share a value budget", [
  I32EnumCase<"Split", 0, "split">, I32EnumCase<"Head", 1, "head">]>;

def CodeKind : ReadKV_Enum<"CodeKind", "a family of progressive codes", [
  I32EnumCase<"Auto", 0, "auto">, I32EnumCase<"Uniform", 1, "uniform">,
  I32EnumCase<"Lloyd", 2, "lloyd">]>;

def MemorySpace : ReadKV_Enum<"MemorySpace", "the memory that holds a buffer", [
  I32EnumCase<"Scratch", 0, "scratch">, I32EnumCase<"Workspace", 1, "workspace">]>;

def MemorySpaceAttr : EnumAttr<ReadKV_Dialect, MemorySpace, "space"> {
  let assemblyFormat = "`<` $value `>`";
  let description = [{
    The memory space of a `readkv.buffer`'s type. `scratch` is live for one phase: it is shared memory on a
    GPU, and per-thread memory on a CPU. `workspace` is global memory that is live for the launch.
  }];
}
def BudgetAttr : EnumAttr<ReadKV_Dialect, Budget, "budget"> { let assemblyFormat = "`<` $value `>`"; }
def ReaderAttr : EnumAttr<ReadKV_Dialect, Reader, "reader"> { let assemblyFormat = "`<` $value `>`"; }
def SideAttr : EnumAttr<ReadKV_Dialect, Side, "side"> { let assemblyFormat = "`<` $value `>`"; }
def ReductionAttr : EnumAttr<ReadKV_Dialect, Reduction, "reduction"> {
  let assemblyFormat = "`<` $value `>`";
}

//===- Attributes --------------------------------------------------------------------------------===//

class ReadKV_Attr<string name, string keyword> : AttrDef<ReadKV_Dialect, name> {
  let mnemonic = keyword;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def CodeAttr : ReadKV_Attr<"Code", "code"> {
  let summary = "A progressive scalar code";
  let description = [{
    A code of `bits` bits. A prefix dequantizes to an approximation, and the empty prefix to 0.

    | `kind` | Code |
    |---|---|
    | `uniform` | `floor(2^(bits - 1) (z + 1))` for z from -1 to 1, in 2-bit digits. A prefix dequantizes to the center of its cell, times 0.875 if it is one digit. `bits` and the depths of a `readkv.prefix_dot` are even |
    | `lloyd` | The Lloyd tree of the standard normal distribution. The first bit is set for a negative number, and each later bit for the half of its cell that lies farther from zero. A prefix dequantizes to the conditional mean of its cell |
    | `auto`, the default | `uniform` if `bits` is even, and otherwise `lloyd`. On an op, the kind of the kernel's cache |

    `compact` is for keys of 8 bits with the uniform code, whose channels are ordered by decreasing importance. The
    first eighth of the channels store 8 bits, the rest of the first half 6, and the others 4.
  }];
  let parameters = (ins "int":$bits, DefaultValuedParameter<"CodeKind", "CodeKind::Auto">:$kind,
                        DefaultValuedParameter<"bool", "false">:$compact);
  let extraClassDeclaration = [{
    bool isUniform() const { return getKind() != CodeKind::Lloyd && getBits() % 2 == 0; }
    const CodeTables &getTables() const;
    /// The number of leading items, out of `items`, that store more than `depth` bits.
    int countItemsDeeperThan(int depth, int items) const;
    /// The sum of the stored depths of `items` items.
    int countStoredBits(int items) const;
    /// Up to this depth, rounding to 8 bits adds less error than the code itself.
    int getMaxNarrowDepth() const { return isUniform() ? 6 : 5; }
    /// The bits that one refinement adds.
    int getRefinementBits() const { return getTables().getRefinementBits(); }
  }];
}

def LayoutAttr : ReadKV_Attr<"Layout", "layout"> {
  let summary = "The parameters of a page's bit layout";
  let description = [{
    `PageLayout` computes addresses from these parameters.

    - `page_tokens`: tokens per page. One digit of each fills a sector or cache line of a key channel.
    - `value_digit`: the number of adjacent value planes that are stored interleaved, because they
      would share a sector or cache line anyway.
    - `item_major`: whether an item's planes are contiguous, or a plane's items.
    - `blocks`: key words are ordered for vectors that unpack in this many 128-bit blocks.
    - `swizzle`: key plane p stores a byte's field q at bit `q xor (p mod swizzle)`, so the transpose
      needs no shifts.
  }];
  let parameters = (ins "int":$page_tokens, "int":$value_digit, "bool":$item_major,
                        "int":$blocks, "int":$swizzle);
}

def TargetAttr : ReadKV_Attr<"Target", "target"> {
  let summary = "The device to compile for";
  let description = [{
    `chip` is `host` or a GPU such as `sm_90`. `cpu` and `features` use LLVM's names.
    It is the value of a module's `readkv.target` attribute.
  }];
  let parameters = (ins StringRefParameter<>:$chip, StringRefParameter<"", [{""}]>:$cpu,
                        StringRefParameter<"", [{""}]>:$features);
  let genVerifyDecl = 0;
  let extraClassDeclaration = [{
    bool hasFeature(StringRef feature) const;
  }];
}

def ScheduleAttr : ReadKV_Attr<"Schedule", "schedule"> {
  let summary = "How a work item is partitioned and mapped to the target";
  let description = [{
    - `lanes`, `subgroups`: a split is run by `subgroups` warps of 32 lanes on a GPU, and by one
      thread with vectors of `lanes` words on a CPU.
    - `split_tokens`: splits start at multiples of this position.
    - `tile_tokens`: a split is processed in tiles of this many tokens.
    - `step_items`: items unpacked per step. Each depth's list is padded to a multiple of it.
    - `key_run`, `value_run`: the number of items whose quantized weights share a scale.
    - `head_block`: on a GPU, the number of query heads that share one unpacking of a prefix.
    - `scratch_bytes`: the limit on a phase's scratch memory. Other buffers spill to the workspace.
    - `lane_elements`: adjacent elements per lane in element-wise loops.
    - `fetch_steps`: on a GPU, the maximum number of steps whose loads a warp has in flight.
    - `launches`: on a GPU, the last phases share a kernel until there are at most this many launches.
    - `resident_threads`: on a GPU, registers are limited so that this many threads fit on an SM.
    - `interleave_tokens`: the page size if the splits are `interleaved`, and otherwise 0.
  }];
  let parameters = (ins "int":$lanes, "int":$subgroups, "int":$split_tokens, "int":$tile_tokens,
                        "int":$step_items, "int":$key_run, "int":$value_run, "int":$head_block,
                        "int":$scratch_bytes, DefaultValuedParameter<"int", "1">:$lane_elements,
                        DefaultValuedParameter<"int", "4">:$fetch_steps,
                        DefaultValuedParameter<"int", "3">:$launches,
                        DefaultValuedParameter<"int", "256">:$resident_threads,
                        DefaultValuedParameter<"int", "0">:$interleave_tokens);
  let extraClassDeclaration = [{
    bool isInterleaved() const { return getInterleaveTokens() != 0; }
  }];
}

//===- Types -------------------------------------------------------------------------------------===//

def CacheType : TypeDef<ReadKV_Dialect, "Cache"> {
  let mnemonic = "cache";
  let summary = "A paged, progressively coded KV cache";
  let description = [{
    For each of `heads` KV heads, a token has a key and a value, each stored as one code per
    channel and one bfloat16 scale. Keys and values have the same kind of code, so if either uses
    the Lloyd tree, both do. `readkv-specialize-layout` adds a missing `layout`.

    ```mlir
    !readkv.cache<heads = 8, key_dim = 128, value_dim = 128, keys = <bits = 8>, values = <bits = 8>>
    ```
  }];
  let parameters = (ins "int":$heads, "int":$key_dim, "int":$value_dim, CodeAttr:$keys,
                        CodeAttr:$values, OptionalParameter<"LayoutAttr">:$layout);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isUniform() const { return getKeys().isUniform() && getValues().isUniform(); }
    CodeKind getCodeKind() const { return isUniform() ? CodeKind::Uniform : CodeKind::Lloyd; }
  }];
}

def CodesType : TypeDef<ReadKV_Dialect, "Codes"> {
  let mnemonic = "codes";
  let summary = "The keys or values of one KV head of one sequence";
  let description = [{
    Codes are grouped into *items*, each read to one depth, and an item has one code for each
    *output*. For keys an item is a channel and an output a token; for values it is the reverse.
  }];
  let parameters = (ins EnumParameter<Side>:$side, CacheType:$cache);
  let assemblyFormat = "`<` $side `,` qualified($cache) `>`";
  let extraClassDeclaration = [{
    bool isKeys() const { return getSide() == Side::Keys; }
    int getDim() const { return isKeys() ? getCache().getKeyDim() : getCache().getValueDim(); }
    /// This side's code. Its kind is never `auto`.
    CodeAttr getCode() const;
    int64_t getItemCount() const { return isKeys() ? getDim() : ShapedType::kDynamic; }
    int64_t getOutputCount() const { return isKeys() ? ShapedType::kDynamic : getDim(); }
  }];
}

def PrefixesType : TypeDef<ReadKV_Dialect, "Prefixes"> {
  let mnemonic = "prefixes";
  let summary = "Codes truncated to one depth per item";
  let parameters = (ins CodesType:$codes);
  let assemblyFormat = "`<` qualified($codes) `>`";
}

class Matrix<list<Type> elements> : 2DTensorOf<elements>;
def AnyMatrix : Matrix<[F32, I8, I16, I32]>;
def Stacked : 3DTensorOf<[F32, I8, I16, I32]>;
class Buffer<list<Type> elements> : MemRefRankOf<elements, [1]>;
class ReadBuffer<list<Type> elements> : Arg<Buffer<elements>, "", [MemRead]>;
class WrittenBuffer<list<Type> elements> : Arg<Buffer<elements>, "", [MemWrite]>;
class UpdatedBuffer<list<Type> elements> : Arg<Buffer<elements>, "", [MemRead, MemWrite]>;
def PositiveI32Attr : ConfinedAttr<I32Attr, [IntPositive]>;

#endif // READKV_DIALECT_BASE_TD
