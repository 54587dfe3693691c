// RUN: readkv-opt %s --split-input-file --readkv-build-gpu-entries | FileCheck %s

!bytes = memref<?xi8>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [],
    work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0,
    schedule = <lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 512, step_items = 16,
                key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>>

// The last block to finish its split runs the third phase, so that has no kernel.
// CHECK: llvm.func @joined_0({{.*}}nvvm.kernel, nvvm.maxntid = array<i32: 64, 1, 1>
// CHECK-SAME: #readkv.entry<per_split = false, scratch_bytes = 256, stages = 1>
// CHECK: call @joined_0_body
// CHECK: llvm.func @joined_1(
// CHECK-SAME: #readkv.entry<per_split = true, scratch_bytes = 1024, stages = 1>
// CHECK: call @joined_1_body
// CHECK: fence.acq_rel.gpu
// CHECK: llvm.atomicrmw add
// CHECK: fence.acq_rel.gpu
// CHECK: scf.if
// CHECK: call @joined_2(
// CHECK-NOT: llvm.func @joined_2
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func private @joined_index(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.counts_splits}
  func.func private @joined_0(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 256>}
  func.func private @joined_1(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 512>}
  func.func private @joined_2(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 1024>}
}

// -----

!bytes = memref<?xi8>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [],
    work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0,
    schedule = <lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 512, step_items = 16,
                key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>>

// With no kernel before the splits, nothing has reset their arrival count.
// CHECK: llvm.func @separate_0({{.*}}#readkv.entry<per_split = true,
// CHECK-NOT: llvm.atomicrmw
// CHECK: llvm.func @separate_1({{.*}}#readkv.entry<per_split = false,
// CHECK-NOT: llvm.atomicrmw
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func private @separate_index(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.counts_splits}
  func.func private @separate_0(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 0>}
  func.func private @separate_1(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 0>}
}
