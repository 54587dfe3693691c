// RUN: readkv-opt %s --readkv-build-cpu-entries | FileCheck %s

!bytes = memref<?xi8>
#launch = #readkv.launch<name = "kernel", signature = (f32, memref<?xf32>) -> (), argument_names = ["x", "array"],
    work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0,
    schedule = <lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4,
                key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>>

module attributes {readkv.target = #readkv.target<chip = "host", cpu = "haswell", features = "+avx2,+fma">,
                   readkv.launch = #launch} {
  // A scalar is in the low end of its word. The splits' workspace follows that of the work item.
  // CHECK: llvm.func @kernel_0(%arg0: !llvm.ptr, %arg1: i32, %arg2: i32, %arg3: i32, %arg4: !llvm.ptr, %arg5: !llvm.ptr)
  // CHECK-SAME: #readkv.entry<per_split = false, scratch_bytes = 256, stages = 1>
  // CHECK: %[[WORD:.*]] = llvm.load {{.*}} -> i64
  // CHECK: llvm.getelementptr %arg4[128]
  // CHECK: %[[LOW:.*]] = arith.trunci %[[WORD]] : i64 to i32
  // CHECK: %[[X:.*]] = arith.bitcast %[[LOW]] : i32 to f32
  // CHECK: call @kernel_0_body(%[[X]], %{{[0-9]+}}, %arg1, %arg2, %arg3,
  func.func @kernel_0(%x: f32, %array: memref<?xf32>,
      %work_item: i32, %split: i32, %splits: i32, %first_slice: i32,
      %workspace: !bytes, %split_workspace: !bytes, %scratch: !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 256>} {
    return %splits : i32
  }
  // An array is an address, its size and its stride.
  // CHECK: llvm.func @kernel_1(
  // CHECK-SAME: #readkv.entry<per_split = true, scratch_bytes = 128, stages = 1>
  // CHECK: llvm.load {{.*}} -> !llvm.ptr
  // CHECK-COUNT-2: llvm.load {{.*}} -> i64
  // CHECK: call @kernel_1_body(
  func.func @kernel_1(%x: f32, %array: memref<?xf32>,
      %work_item: i32, %split: i32, %splits: i32, %first_slice: i32,
      %workspace: !bytes, %split_workspace: !bytes, %scratch: !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 128>} {
    return %splits : i32
  }
}
