// RUN: readkv-opt %s --readkv-lower-gpu-primitives | FileCheck %s

#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [],
    work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0,
    schedule = <lanes = 32, subgroups = 4, split_tokens = 512, tile_tokens = 512, step_items = 16,
                key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>>

module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {

// CHECK-LABEL: @select_bits(
// CHECK: %[[MASK:.*]] = arith.constant 255
// CHECK: llvm.inline_asm "lop3.b32 {{.*}} 0xe4;", {{.*}} %arg0, %arg1, %[[MASK]]
func.func @select_bits(%set: i32, %clear: i32) -> i32 {
  %bits = readkv.select_bits 255, %set, %clear : i32
  return %bits : i32
}

// CHECK-LABEL: @math(
// CHECK: %[[POWER:.*]] = llvm.call_intrinsic "llvm.nvvm.ex2.approx{{.*}}"(%arg0)
// CHECK: %[[LOG:.*]] = llvm.call_intrinsic "llvm.nvvm.lg2.approx{{.*}}"(%[[POWER]])
// CHECK: llvm.call_intrinsic "llvm.nvvm.sqrt.approx{{.*}}"(%[[LOG]])
func.func @math(%x: f32) -> f32 {
  %power = math.exp2 %x : f32
  %log = math.log2 %power : f32
  %root = math.sqrt %log : f32
  return %root : f32
}

// The block moves 2,048 bytes at a time, and waits after its last copy.
// CHECK-LABEL: @copies_in(
// CHECK-NOT: nvvm.cp.async.wait
// CHECK-COUNT-3: nvvm.cp.async.shared.global
// CHECK: nvvm.cp.async.wait.group 0
// CHECK-NOT: nvvm.cp.async
func.func @copies_in(%stored: memref<?xf32>, %scratch: memref<?xf32>) {
  readkv.copy workspace(%stored : memref<?xf32>) scratch(%scratch : memref<?xf32>)
      {bytes = 128, to_scratch}
  readkv.copy workspace(%stored : memref<?xf32>) scratch(%scratch : memref<?xf32>)
      {bytes = 2176, to_scratch}
  return
}

// CHECK-LABEL: @copies_out(
// CHECK: %[[WORDS:.*]] = llvm.load {{.*}} : !llvm.ptr<3> -> vector<4xi32>
// CHECK: llvm.store %[[WORDS]], {{.*}} !llvm.ptr<1>
func.func @copies_out(%stored: memref<?xf32>, %scratch: memref<?xf32>) {
  readkv.copy workspace(%stored : memref<?xf32>) scratch(%scratch : memref<?xf32>) {bytes = 128}
  return
}

}
