// RUN: readkv-opt %s | readkv-opt | FileCheck %s
// RUN: readkv-opt %s --mlir-print-op-generic | readkv-opt | FileCheck %s

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>
!i8s = memref<?xi8>
!i16s = memref<?xi16>
!i32s = memref<?xi32>
!i64s = memref<?xi64>
!f32s = memref<?xf32>

// CHECK-LABEL: @list_digits(
func.func @list_digits(%entries: !i32s, %step_counts: !i32s, %depths: !i8s, %i: i32) {
  // CHECK: readkv.list_digits entries(%arg0 : memref<?xi32>) step_counts(%arg1 : memref<?xi32>) depths(%arg2 : memref<?xi8>)
  // CHECK-SAME: first_entry(%arg3) list(%arg3) begin(%arg3) end(%arg3) first_depth(%arg3) {codes = !values}
  readkv.list_digits entries(%entries : !i32s) step_counts(%step_counts : !i32s) depths(%depths : !i8s)
      first_entry(%i) list(%i) begin(%i) end(%i) first_depth(%i) {codes = !values}
  // CHECK: readkv.list_digits {{.*}} step_counts(%arg1 : memref<?xi32>) first_entry(%arg3) {{.*}} {codes = !keys}
  readkv.list_digits entries(%entries : !i32s) step_counts(%step_counts : !i32s) first_entry(%i)
      list(%i) begin(%i) end(%i) first_depth(%i) {codes = !keys}
  return
}

// CHECK-LABEL: @pack_digit_weights(
func.func @pack_digit_weights(%entries: !i32s, %step: i32, %weights: !i16s, %packed: !i32s) {
  // CHECK: readkv.pack_digit_weights entries(%arg0 : memref<?xi32>) weights(%arg2 : memref<?xi16>) packed(%arg3 : memref<?xi32>)
  // CHECK-SAME: step(%arg1) {codes = !keys, heads = 4 : i32, weight_stride = 80 : i32}
  readkv.pack_digit_weights entries(%entries : !i32s) weights(%weights : !i16s) packed(%packed : !i32s)
      step(%step) {codes = !keys, heads = 4 : i32, weight_stride = 80 : i32}
  return
}

// CHECK-LABEL: @multiply_digits(
func.func @multiply_digits(%page_pool: !i8s, %offsets: !i64s, %words: !i32s, %weights: !i16s,
                           %floats: !f32s, %i: i32) {
  // CHECK: readkv.multiply_digits page_pool(%arg0 : memref<?xi8>) page_offsets(%arg1 : memref<?xi64>) entries(%arg2 : memref<?xi32>)
  // CHECK-SAME: weights(%arg2 : memref<?xi32>) scales(%arg4 : memref<?xf32>) totals(%arg4 : memref<?xf32>)
  // CHECK-SAME: {codes = !keys, heads = 4 : i32, totals_stride = 512 : i32, weight_stride = 80 : i32}
  readkv.multiply_digits page_pool(%page_pool : !i8s) page_offsets(%offsets : !i64s)
      entries(%words : !i32s) weights(%words : !i32s) scales(%floats : !f32s) totals(%floats : !f32s)
      first_page(%i) slice(%i) first_entry(%i) step_count(%i) head(%i) totals_offset(%i)
      {codes = !keys, heads = 4 : i32, weight_stride = 80 : i32, totals_stride = 512 : i32}
  // With unpacked weights and integer totals.
  // CHECK: readkv.multiply_digits {{.*}} weights(%arg3 : memref<?xi16>) {{.*}} totals(%arg2 : memref<?xi32>) {{.*}} {codes = !values,
  readkv.multiply_digits page_pool(%page_pool : !i8s) page_offsets(%offsets : !i64s)
      entries(%words : !i32s) weights(%weights : !i16s) scales(%floats : !f32s) totals(%words : !i32s)
      first_page(%i) slice(%i) first_entry(%i) step_count(%i) head(%i) totals_offset(%i)
      {codes = !values, heads = 4 : i32, weight_stride = 512 : i32, totals_stride = 64 : i32}
  return
}
