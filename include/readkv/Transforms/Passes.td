#ifndef READKV_TRANSFORMS_PASSES_TD
#define READKV_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class ReadKVPass<string name, list<string> targetDialects = []>
    : Pass<"readkv-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::readkv::ReadKVDialect", "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::scf::SCFDialect", "::mlir::ub::UBDialect", "::mlir::vector::VectorDialect"] # targetDialects;
}

class GPUPass<string name> : ReadKVPass<name, ["::mlir::NVVM::NVVMDialect"]>;

//===- The algorithm -----------------------------------------------------------------------------===//

def SetTarget : ReadKVPass<"set-target"> {
  let summary = "Sets the module's `readkv.target` attribute";
  let options = [
    Option<"target", "target", "std::string", [{"host"}], "host, or a GPU such as sm_90">,
    Option<"cpu", "cpu", "std::string", "", "An LLVM CPU name. The default is READKV_CPU or this CPU">];
}

def VerifyKernel : ReadKVPass<"verify-kernel"> {
  let summary = "Checks that the module is one launchable kernel of call ops or tensor ops";
  let description = [{
    Also checks the aliasing rule: a kernel with a `readkv.span` must not write what it reads, and no kernel
    may write an array that a `memref.load` outside `readkv.rows` reads.
  }];
}

def Decompose : ReadKVPass<"decompose"> {
  let summary = "Lowers each call op to tensor ops on one work item";
  let description = [{
    Attention becomes `allocate`, `prefix_read` and `prefix_dot` for the keys, a `softmax`, and the same three ops
    for the values. A tolerance adds `token_dot` for the anchors and `refine`, and selects depths by thresholds.
    With a tolerance, split budgets or the full reader, both products are in one `readkv.splits`.
    The functions of a depth rule become maps around the allocations, and are erased.
    Means and bases are folded into the query and the output. The pass is target-independent.
  }];
}

def VerifyLoweredToTensors : ReadKVPass<"verify-lowered-to-tensors"> {
  let summary = "Checks that no call op remains";
  let description = [{
    `attention`, `merge_attention`, `append` and `dequantize` are illegal from here on.
  }];
}

def SpecializeLayout : ReadKVPass<"specialize-layout"> {
  let summary = "Adds the target's page layout to the cache type";
  let description = [{
    Also resolves codes of the kind `auto` to the kind of the cache, limits each `prefix_read` of compact keys to the stored
    depths, and lowers `capacity`, `page_tokens`, `start` and `length` to arithmetic and loads.
  }];
}

def SelectSchedule : ReadKVPass<"select-schedule"> {
  let summary = "Selects a schedule for `readkv.rows`, or verifies an existing one";
  let description = [{ The target's backend selects it from the geometry, by fixed heuristics. }];
  let options = [
    Option<"tuning", "tuning", "std::string", "",
           "Fields to change in the schedule of a prefix_dot, as in value_run=128,lane_elements=2">];
}

def TileTokens : ReadKVPass<"tile-tokens"> {
  let summary = "Wraps each op on tokens in a separate `readkv.splits`";
  let description = [{
    A reduction over tokens becomes a partial reduction in each split, and a merge.
    A `softmax` that is already inside `readkv.splits` needs no merge.
  }];
}

def FuseSplits : ReadKVPass<"fuse-splits"> {
  let summary = "Fuses `readkv.splits` ops as far as the merges between them allow";
  let description = [{
    Loads and element-wise maps are rematerialized in later `readkv.splits` ops, so that only
    the results of ops with reductions pass through the workspace.
  }];
}

def FuseMaps : ReadKVPass<"fuse-maps"> {
  let summary = "Inlines an element-wise `readkv.map` into the first map that uses it";
  let description = [{ If there are other users, that map gets an additional result for them. }];
}

def VerifyLoweredToSplits : ReadKVPass<"verify-lowered-to-splits"> {
  let summary = "Checks that all work on tokens is in `readkv.splits`";
  let description = [{
    `softmax`, `capacity`, `page_tokens`, `start` and `length` are illegal from here on, as are a tensor of tokens
    outside `readkv.splits`, codes without a page layout, and `readkv.rows` without a schedule.
  }];
}

//===- From tensors to lanes ---------------------------------------------------------------------===//

def ExpandMaps : ReadKVPass<"expand-maps"> {
  let summary = "Lowers `map`, `partner` and `scalar` to vector loops over buffers";
}

def ExpandMerges : ReadKVPass<"expand-merges"> {
  let summary = "Lowers `merge`, `merge_softmax` and `merge_means` to loops over the splits";
}

def ExpandArrays : ReadKVPass<"expand-arrays"> {
  let summary = "Lowers `load` and `store` to vector loops over the kernel's arrays";
}

def ExpandProjections : ReadKVPass<"expand-projections"> {
  let summary = "Lowers `project` to a register-blocked matrix product";
}

def ExpandExactAllocation : ReadKVPass<"expand-exact-allocation"> {
  let summary = "Lowers `allocate` and `allocate_stacked` to a search for the threshold gain";
}

def ExpandBinnedAllocation : ReadKVPass<"expand-binned-allocation"> {
  let summary = "Lowers a split's `allocate`, and `histogram`, `threshold` and `assign_depths`, to vector loops";
}

def ExpandCodes : ReadKVPass<"expand-codes"> {
  let summary = "Lowers `scales`, `encode`, `write` and `decode` to vector loops over pages";
}

def ExpandPages : ReadKVPass<"expand-pages"> {
  let summary = "Lowers `page_bounds` and `store_by_page` to vector loops";
}

def ExpandTokenDots : ReadKVPass<"expand-token-dots"> {
  let summary = "Lowers `token_dot` to gathers and float32 products";
}

def ExpandDigitDots : GPUPass<"expand-digit-dots"> {
  let summary = "On a GPU, lowers `prefix_dot` on the uniform code, and `refine`, to digit lists and their products";
  let description = [{
    Weights are quantized to 16-bit integers, which changes rounding. The sums are exact, so their order does not matter. A
    list that all splits share is hoisted out of them. Each level of a `refine` has a list of the digits that it adds to level 0.
  }];
}

def ExpandDigitLists : GPUPass<"expand-digit-lists"> {
  let summary = "Lowers `list_digits` to a scan and scattered stores";
}

def MapDigitsToGPU : GPUPass<"map-digits-to-gpu"> {
  let summary = "Lowers `pack_digit_weights` and `multiply_digits` to asynchronous copies, masks and integer MMAs";
}

def ExpandCPUUniformDots : ReadKVPass<"expand-cpu-uniform-dots"> {
  let summary = "On a CPU, lowers `prefix_dot` on the uniform code, and `refine`, to depth lists and `multiply_run`";
  let description = [{
    The lists are those of `readkv-expand-prefix-dot`, and rounding changes in the same way.
    A refined page is multiplied again at its level, since one product covers all digits of a channel.
  }];
}

def ExpandPrefixDot : ReadKVPass<"expand-prefix-dot"> {
  let summary = "Lowers `prefix_dot` on the Lloyd tree to a depth list and `multiply_run`";
  let description = [{
    The list is sorted by depth, so each inner loop has a constant depth. A list that all splits share is hoisted
    out of them. The pass selects the depths that use 8-bit arithmetic, so it changes rounding.
  }];
}

def ExpandDepthLists : ReadKVPass<"expand-depth-lists"> {
  let summary = "Lowers `list_by_depth` to a bucket sort";
}

def ExpandPackRuns : ReadKVPass<"expand-pack-runs"> {
  let summary = "Lowers `pack_run` to vector loops that gather and quantize weights";
}

def MapDotsToCPU : ReadKVPass<"map-dots-to-cpu"> {
  let summary = "Lowers `stream` and `multiply_run` to prefetches, table lookups and integer dot products";
}

def MapDotsToGPU : GPUPass<"map-dots-to-gpu"> {
  let summary = "Lowers `stream` to asynchronous copies, and `multiply_run` to table lookups and MMAs";
}

def ExpandCodeFields : ReadKVPass<"expand-code-fields"> {
  let summary = "Lowers `code_fields` to a network of shifts and bit selects";
}

//===- From work items to launches ---------------------------------------------------------------===//

def BufferizeSplits : ReadKVPass<"bufferize-splits"> {
  let summary = "Replaces the results of `readkv.splits` by `per_split` buffers";
}

def VerifyLoweredToLanes : ReadKVPass<"verify-lowered-to-lanes"> {
  let summary = "Checks that only buffers and one-dimensional vectors remain";
  let description = [{
    Tensors, other vectors, `code_fields`, and the ops on depth lists and digit lists are illegal from here on.
  }];
}

def FormPhases : ReadKVPass<"form-phases"> {
  let summary = "Creates a `readkv.phase` for each `readkv.splits` and for the ops between them";
  let description = [{
    A buffer that only one phase uses moves into it, and the others go to the workspace. Scalars that
    depend on no buffer and no written argument stay outside the phases. The others are rematerialized in each phase.
  }];
}

def PromoteWorkspace : GPUPass<"promote-workspace"> {
  let summary = "Promotes each phase's workspace buffers to copies in scratch memory";
  let description = [{
    A load from the workspace has a latency of hundreds of cycles on a GPU. A phase therefore copies all its
    inputs in at its start, and copies out at its end the results that it also reads. The smallest buffers
    are promoted, up to a quarter of `scratch_bytes`.
  }];
}

def MergeJobs : GPUPass<"merge-jobs"> {
  let summary = "Runs independent `readkv.subgroup_for` ops of a phase together, with one barrier";
  let description = [{
    Each loop joins the earliest loop that it can reach without passing a conflicting memory access, and its
    jobs start at the next unused subgroup. Short loops that wait for global memory then overlap.
    A loop that starts the lifetime of a large buffer stays in position, to save scratch memory.
    A phase is left unchanged if it writes memory that a scalar load outside its jobs has read.
  }];
}

def PlanMemory : ReadKVPass<"plan-memory"> {
  let summary = "Assigns each buffer an offset in scratch memory or in the workspace";
  let description = [{
    A phase's buffers share scratch memory if their lifetimes are disjoint. If they exceed the
    schedule's `scratch_bytes`, the largest spill to the workspace.
  }];
}

def DescribeLaunch : ReadKVPass<"describe-launch"> {
  let summary = "Records the kernel's arguments, grid and workspace as `readkv.launch` on the module";
}

def OutlinePhases : ReadKVPass<"outline-phases"> {
  let summary = "Outlines each `readkv.phase` into a function";
}

def VerifyLoweredToFunctions : ReadKVPass<"verify-lowered-to-functions"> {
  let summary = "Checks that only functions of primitives remain";
  let description = [{
    `rows`, `phase`, `splits`, `buffer`, the ops that refer to a work item or a split, and the cache and codes types are
    illegal from here on.
  }];
}

def LowerCPUPrimitives : ReadKVPass<"lower-cpu-primitives"> {
  let summary = "Lowers `subgroup_for` and the primitives to AVX-512, AVX2, NEON or portable vector code";
}

def ExpandCPUMath : ReadKVPass<"expand-cpu-math"> {
  let summary = "Expands the floating-point ops for which LLVM would call a library";
}

def BuildCPUEntries : ReadKVPass<"build-cpu-entries"> {
  let summary = "Wraps each phase in a function that the runtime's threads can call";
}

def DistributeToWarps : GPUPass<"distribute-to-warps"> {
  let summary = "Distributes `subgroup_for` over warps, and each warp-wide vector over threads";
  let description = [{
    Outside `readkv.per_lane`, each vector must have a multiple of 32 elements, and per-thread ops are illegal.
    The bodies of `readkv.per_lane` are inlined unchanged.
  }];
}

def LowerGPUPrimitives : GPUPass<"lower-gpu-primitives"> {
  let summary = "Lowers `copy`, `select_bits`, `exp2`, `log2` and `sqrt` to PTX instructions";
}

def BuildGPUEntries : GPUPass<"build-gpu-entries"> {
  let summary = "Wraps the phases in kernels";
  let description = [{
    A phase that follows a `per_split` phase needs no launch: the work item's last block to finish
    runs it as an epilogue. To stay within the schedule's `launches`, the last such pairs share a kernel, whose blocks
    take tickets in the order in which they start. A block therefore waits only for running blocks.

    Interleaved splits get a persistent kernel, whose blocks take the splits of all work items in order.
  }];
}

def VerifyLoweredToUpstream : ReadKVPass<"verify-lowered-to-upstream"> {
  let summary = "Checks that no readkv op remains";
  let description = [{
    Only ops of upstream dialects are legal from here on.
  }];
}

def LowerToLLVM : ReadKVPass<"lower-to-llvm"> {
  let summary = "Converts the module to the LLVM dialect, and fails if any other op remains";
}

#endif // READKV_TRANSFORMS_PASSES_TD
