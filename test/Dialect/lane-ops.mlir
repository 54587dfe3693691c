// RUN: readkv-opt %s | readkv-opt | FileCheck %s
// RUN: readkv-opt %s --mlir-print-op-generic | readkv-opt | FileCheck %s

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64,
    keys = <bits = 8, kind = lloyd>, values = <bits = 8, kind = lloyd>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i16s = memref<?xi16>
!i32s = memref<?xi32>
!f32s = memref<?xf32>

// CHECK-LABEL: @buffers(
func.func @buffers() {
  // CHECK: readkv.buffer 16 : memref<?xf32>
  %unplanned = readkv.buffer 16 : !f32s
  // CHECK: readkv.buffer 64 at 128 : memref<?xf32, #readkv.space<scratch>>
  %scratch = readkv.buffer 64 at 128 : memref<?xf32, #readkv.space<scratch>>
  // CHECK: readkv.buffer 8 per_split at 256 : memref<?xi8, #readkv.space<workspace>>
  %workspace = readkv.buffer 8 per_split at 256 : memref<?xi8, #readkv.space<workspace>>
  return
}

// CHECK-LABEL: @phases(
func.func @phases(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    %stack = readkv.buffer 8 per_split : memref<?xi8, #readkv.space<workspace>>
    // CHECK: readkv.phase {
    // CHECK-NEXT: readkv.buffer 4
    readkv.phase {
      %local = readkv.buffer 4 : !i8s
    }
    // CHECK: readkv.phase per_split after_sync {
    // CHECK-NEXT: ^bb0(%{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32):
    // CHECK-NEXT: readkv.split_slice
    readkv.phase per_split after_sync {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %part = readkv.split_slice %stack
          : memref<?xi8, #readkv.space<workspace>> -> memref<?xi8, #readkv.space<workspace>>
    }
  }
  return
}

// CHECK-LABEL: @workspace_index(
func.func @workspace_index(%split: i32, %splits: vector<8xi32>) {
  // CHECK: readkv.workspace_index %arg0 : i32
  %index = readkv.workspace_index %split : i32
  // CHECK: readkv.workspace_index %arg1 : vector<8xi32>
  %indices = readkv.workspace_index %splits : vector<8xi32>
  return
}

// CHECK-LABEL: @subgroup_for(
func.func @subgroup_for() {
  // CHECK: %[[COUNT:.*]] = readkv.split_count
  %count = readkv.split_count
  // CHECK: readkv.subgroup_for %[[COUNT]] {
  // CHECK-NEXT: ^bb0(%{{.*}}: i32):
  readkv.subgroup_for %count {
  ^bb0(%job: i32):
  }
  return
}

// CHECK-LABEL: @per_lane(
func.func @per_lane(%uniform: i32) {
  // CHECK: readkv.per_lane {
  // CHECK-NEXT: vector.broadcast %arg0
  readkv.per_lane {
    %pair = vector.broadcast %uniform : i32 to vector<2xi32>
  }
  return
}

// CHECK-LABEL: @runs(
func.func @runs(%bytes: !i8s, %list: !i32s, %words: !i32s, %floats: !f32s, %i: i32,
                %addresses: memref<?xi64>, %base: i64) {
  // CHECK: readkv.list_by_depth depths(%arg0 : memref<?xi8>) items(%arg1 : memref<?xi32>) factors(%arg3 : memref<?xf32>) bounds(%arg2 : memref<?xi32>)
  // CHECK-SAME: begin(%arg4) end(%arg4) {capacity = 64 : i32, units = array<f32: 5.000000e-01>}
  readkv.list_by_depth depths(%bytes : !i8s) items(%list : !i32s) factors(%floats : !f32s)
      bounds(%words : !i32s) begin(%i) end(%i) {capacity = 64 : i32, units = array<f32: 0.5>}
  // CHECK: readkv.list_by_depth {{.*}}refinement_bits = 2 : i32
  readkv.list_by_depth depths(%bytes : !i8s) items(%list : !i32s) factors(%floats : !f32s)
      bounds(%words : !i32s) begin(%i) end(%i)
      {capacity = 64 : i32, units = array<f32: 0.5>, refinement_bits = 2 : i32}
  // CHECK: readkv.pack_run weights(%arg3 : memref<?xf32>) items(%arg2 : memref<?xi32>) factors(%arg3 : memref<?xf32>)
  // CHECK-SAME: packed(%arg0 : memref<?xi8>) scales(%arg3 : memref<?xf32>) sums(%arg2 : memref<?xi32>)
  // CHECK-SAME: scale_index(%arg4) {bias = 64 : i32, consecutive, range = 64 : i32, run = 64 : i32}
  readkv.pack_run weights(%floats : !f32s) items(%words : !i32s) factors(%floats : !f32s)
      packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s) weight_offset(%i) begin(%i)
      end(%i) packed_offset(%i) scale_index(%i)
      {run = 64 : i32, range = 64 : i32, bias = 64 : i32, consecutive}
  // CHECK: readkv.stream page_pool(%arg0 : memref<?xi8>) addresses(%arg5 : memref<?xi64>) bounds(%arg2 : memref<?xi32>)
  // CHECK-SAME: base(%arg6) worker(%arg4) attributes {codes = !keys, workers = 4 : i32}
  // CHECK-NEXT: readkv.multiply_run packed(%arg0 : memref<?xi8>) {{.*}} bounds(%arg4, %arg4) {depths = array<i32: 3>,
  readkv.stream page_pool(%bytes : !i8s) addresses(%addresses : memref<?xi64>) bounds(%words : !i32s)
      base(%base) worker(%i) attributes {codes = !keys, workers = 4 : i32} {
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i)
        bounds(%i, %i)
        {depths = array<i32: 3>, heads = 4 : i32, run = 64 : i32,
         packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  // With a CPU's prefetch queue.
  // CHECK: readkv.stream {{.*}} queue(%arg5, %arg5 : memref<?xi64>, memref<?xi64>) base(%arg6)
  readkv.stream page_pool(%bytes : !i8s) addresses(%list : !i32s) bounds(%words : !i32s)
      queue(%addresses, %addresses : memref<?xi64>, memref<?xi64>) base(%base) worker(%i)
      attributes {codes = !keys, workers = 1 : i32} {
  ^bb0:
  }
  return
}

// CHECK-LABEL: @bits(
func.func @bits(%a: i32, %b: i32, %bytes: vector<32xi8>) {
  // CHECK: :2 = readkv.code_fields %arg0, %arg1 {digit = 2 : i32, first = 0 : i32, last = 3 : i32} : (i32, i32) -> (i32, i32)
  %fields:2 = readkv.code_fields %a, %b {digit = 2 : i32, first = 0 : i32, last = 3 : i32}
      : (i32, i32) -> (i32, i32)
  // CHECK: readkv.select_bits 255, %arg0, %arg1 : i32
  %mixed = readkv.select_bits 255, %a, %b : i32
  // CHECK: readkv.move_bits %arg2, [1, 0] : vector<32xi8>
  %moved = readkv.move_bits %bytes, [1, 0] : vector<32xi8>
  // CHECK: readkv.lookup %arg2, [-5, 5] : vector<32xi8>
  %entries = readkv.lookup %bytes, [-5, 5] : vector<32xi8>
  return
}

// CHECK-LABEL: @lanes(
func.func @lanes(%x: vector<8xi32>, %mask: vector<8xi1>, %counters: !i32s, %list: !i16s, %i: i32) {
  // CHECK: readkv.dot %arg0, %arg0, %arg0 : vector<8xi32>
  %narrow = readkv.dot %x, %x, %x : vector<8xi32>
  // CHECK: readkv.dot wide %arg0, %arg0, %arg0 : vector<8xi32>
  %wide = readkv.dot wide %x, %x, %x : vector<8xi32>
  // CHECK: readkv.dot pairs %arg0, %arg0, %arg0 : vector<8xi32>
  %pairs = readkv.dot pairs %x, %x, %x : vector<8xi32>
  // CHECK: readkv.scan %arg0 : vector<8xi32>
  %sums = readkv.scan %x : vector<8xi32>
  // CHECK: readkv.atomic_increment %arg2[%arg0] : memref<?xi32>, vector<8xi32>
  readkv.atomic_increment %counters[%x] : !i32s, vector<8xi32>
  // CHECK: readkv.bucket_append keys(%arg0 : vector<8xi32>) lists(%arg3 : memref<?xi16>) ends(%arg2 : memref<?xi32>) first(%arg4) {count = 8 : i32}
  readkv.bucket_append keys(%x : vector<8xi32>) lists(%list : !i16s) ends(%counters : !i32s) first(%i)
      {count = 8 : i32}
  return
}

// CHECK-LABEL: @budget_group(
func.func @budget_group(%words: !i32s, %indices: vector<8xi64>, %bits: vector<8xi32>) {
  %n = arith.constant 2 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    // CHECK: readkv.budget_group_barrier
    readkv.budget_group_barrier
    // CHECK: readkv.budget_group_buffer %arg0[%{{.*}}] : memref<?xi32>
    %member_buffer = readkv.budget_group_buffer %words[%i] : !i32s
    // CHECK: readkv.atomic_xor %arg0[%arg1], %arg2 : memref<?xi32>, vector<8xi64>, vector<8xi32>
    readkv.atomic_xor %words[%indices], %bits : !i32s, vector<8xi64>, vector<8xi32>
    // CHECK: readkv.prefetch %arg0[%arg1] : memref<?xi32>, vector<8xi64>
    readkv.prefetch %words[%indices] : !i32s, vector<8xi64>
    // CHECK: readkv.copy workspace(%arg0 : memref<?xi32>) scratch(%{{.*}} : memref<?xi32>) {bytes = 128 : i64, to_scratch}
    readkv.copy workspace(%words : !i32s) scratch(%member_buffer : !i32s) {bytes = 128, to_scratch}
  }
  return
}
