// RUN: readkv-opt %s --readkv-build-gpu-entries | FileCheck %s --implicit-check-not=llvm.func

// The first kernel builds the index of the work items' splits, and runs the first phase.
// CHECK: llvm.func @kernel_0(
// CHECK-SAME: #readkv.entry<per_split = false, scratch_bytes = 256, stages = 1>
// CHECK: nvvm.read.ptx.sreg.ctaid.x
// CHECK: call @kernel_index(
// CHECK: } else {
// CHECK: call @kernel_0_body(

// A phase in the loop reads the thread index with side effects, so that LLVM cannot hoist it.
// CHECK: func.func @kernel_1_body(
// CHECK: %[[THREAD:.*]] = llvm.inline_asm has_side_effects {{.*}}%tid.x
// CHECK: return %[[THREAD]]

// A block of the second kernel uses its index only to exit if there are fewer tickets than blocks.
// Its occupancy is resident_threads / (lanes * subgroups).
// CHECK: llvm.func @kernel_1(
// CHECK-SAME: nvvm.minctasm = 8 : i32
// CHECK-SAME: #readkv.entry<per_split = true, scratch_bytes = 1024, stages = 1>
// CHECK: %[[BLOCK:.*]] = nvvm.read.ptx.sreg.ctaid.x
// CHECK-NEXT: arith.cmpi slt, %[[BLOCK]]
// CHECK-NOT: %[[BLOCK]]{{[ ,]}}
// CHECK: llvm.atomicrmw add
// It waits until its slice of the ring buffer is free.
// CHECK: nvvm.nanosleep
// CHECK: call @kernel_1_body(
// It takes the next ticket and arrives before one barrier. The last to arrive runs the last phase.
// CHECK-NOT: nvvm.barrier
// CHECK: llvm.atomicrmw add
// CHECK-NOT: nvvm.barrier
// CHECK: fence.acq_rel.gpu
// CHECK: llvm.atomicrmw add
// CHECK: nvvm.barrier
// CHECK: scf.if
// CHECK: call @kernel_2(

// RUN: for change in 's/per_split = true/per_split = false/' 's/per_split = false/per_split = true/' \
// RUN:     's/after_sync = false/after_sync = true/'; do \
// RUN:   sed "$change" %s | not readkv-opt --readkv-build-gpu-entries 2>&1 \
// RUN:     | FileCheck %s --check-prefix=INVALID || exit 1; done
// INVALID: error: interleaved splits need one per_split phase between two other phases

!bytes = memref<?xi8>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [],
    work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0,
    schedule = <lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 512, step_items = 16,
                key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536,
                resident_threads = 512, interleave_tokens = 128>>

module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func private @kernel_index(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.counts_splits}
  func.func private @kernel_0(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 256>}
  func.func @kernel_1(%work_item: i32, %split: i32, %splits: i32, %first_slice: i32, %workspace: !bytes,
      %split_workspace: !bytes, %scratch: !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 512>} {
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    return %thread : i32
  }
  func.func @kernel_2(%work_item: i32, %split: i32, %splits: i32, %first_slice: i32, %workspace: !bytes,
      %split_workspace: !bytes, %scratch: !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 1024>} {
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    return %thread : i32
  }
}
