// RUN: readkv-opt %s --readkv-distribute-to-warps \
// RUN:   | FileCheck %s --implicit-check-not='vector<{{32|128}}x'  --implicit-check-not='= readkv.' \
// RUN:       --implicit-check-not=readkv.per_lane

!floats = vector<32xf32>
!words = vector<32xi32>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [],
    work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0,
    schedule = <lanes = 32, subgroups = 3, split_tokens = 512, tile_tokens = 512, step_items = 16,
                key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>>

module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {

// CHECK-LABEL: @warps_run_jobs_round_robin_before_a_barrier(
// CHECK: %[[UNIFORM:.*]] = nvvm.shfl.sync idx
// CHECK: %[[WARP:.*]] = arith.remui %[[UNIFORM]],
// CHECK: %[[WARPS:.*]] = arith.constant 3 : i32
// CHECK: scf.for %{{.*}} = %[[WARP]] to %arg0 step %[[WARPS]]
// CHECK: nvvm.barrier
func.func @warps_run_jobs_round_robin_before_a_barrier(%count: i32) {
  readkv.subgroup_for %count {
  ^bb0(%job: i32):
  }
  return
}

// CHECK-LABEL: @a_thread_has_one_element(
// CHECK: %[[AT:.*]] = arith.addi %arg1,
// CHECK: %[[X:.*]] = memref.load %arg0[%[[AT]]]
// CHECK: %[[SQUARE:.*]] = arith.mulf %[[X]], %[[X]] : f32
// CHECK: memref.store %[[SQUARE]], %arg0[
func.func @a_thread_has_one_element(%buffer: memref<?xf32>, %at: index) {
  %x = vector.load %buffer[%at] : memref<?xf32>, !floats
  %square = arith.mulf %x, %x : !floats
  vector.store %square, %buffer[%at] : memref<?xf32>, !floats
  return
}

// CHECK-LABEL: @a_thread_has_four_adjacent_elements(
// CHECK: %[[X:.*]] = vector.load %arg0[{{.*}} {alignment = 16 : i64} : memref<?xf32>, vector<4xf32>
// CHECK: %[[SQUARE:.*]] = arith.mulf %[[X]], %[[X]] : vector<4xf32>
// CHECK: vector.store %[[SQUARE]], %arg0[{{.*}} {alignment = 16 : i64}
// The thread reduces its elements before the warp reduces across lanes.
// CHECK-COUNT-3: arith.addf
// CHECK-COUNT-5: nvvm.shfl.sync bfly
func.func @a_thread_has_four_adjacent_elements(%buffer: memref<?xf32>, %at: index) {
  %x = vector.load %buffer[%at] : memref<?xf32>, vector<128xf32>
  %square = arith.mulf %x, %x : vector<128xf32>
  vector.store %square, %buffer[%at] : memref<?xf32>, vector<128xf32>
  %sum = vector.reduction <add>, %square : vector<128xf32> into f32
  return
}

// CHECK-LABEL: @reductions(
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK: nvvm.redux.sync max
func.func @reductions(%x: f32, %i: i32) {
  %floats = vector.broadcast %x : f32 to !floats
  %sum = vector.reduction <add>, %floats : !floats into f32
  %words = vector.broadcast %i : i32 to !words
  %max = vector.reduction <maxsi>, %words : !words into i32
  return
}

// A vector in readkv.per_lane belongs to one thread, whatever its length.
// CHECK-LABEL: @per_lane_code_is_inlined_unchanged(
// CHECK-NEXT: %[[THREAD:.*]] = nvvm.read.ptx.sreg.tid.x
// CHECK-NEXT: vector.broadcast %[[THREAD]] : i32 to vector<64xi32>
func.func @per_lane_code_is_inlined_unchanged() {
  readkv.per_lane {
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    %registers = vector.broadcast %thread : i32 to vector<64xi32>
  }
  return
}

// CHECK-LABEL: @primitives(
func.func @primitives(%i: i32, %counters: memref<?xi32>, %list: memref<?xi16>) {
  %x = vector.broadcast %i : i32 to !words
  // CHECK-COUNT-5: nvvm.shfl.sync up
  %sums = readkv.scan %x : !words
  // CHECK: memref.atomic_rmw addi %{{.*}}, %arg1[
  readkv.atomic_increment %counters[%x] : memref<?xi32>, !words
  // CHECK: nvvm.match.sync any
  // CHECK: memref.store %{{.*}}, %arg2[
  readkv.bucket_append keys(%sums : !words) lists(%list : memref<?xi16>) ends(%counters : memref<?xi32>)
      first(%i) {count = 8 : i32}
  // CHECK: llvm.inline_asm {{.*}}prefetch.global.L2
  %at = arith.extsi %x : !words to vector<32xi64>
  readkv.prefetch %list[%at] : memref<?xi16>, vector<32xi64>
  return
}

}
