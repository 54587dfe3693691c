// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-map-digits-to-gpu \
// RUN:   | FileCheck %s --implicit-check-not='readkv.{{pack_digit_weights|multiply_digits}}'

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>
!i8s = memref<?xi8>
!i16s = memref<?xi16>
!i32s = memref<?xi32>
!i64s = memref<?xi64>
!f32s = memref<?xf32>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @packing_gathers_the_weights_of_a_step(
// CHECK: vector.load %arg1[
// CHECK: memref.load %arg2[
// CHECK: vector.store %{{.*}}, %arg3[
func.func @packing_gathers_the_weights_of_a_step(%n: index, %entries: !i32s, %weights: !i16s,
                                                 %packed: !i32s) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.pack_digit_weights entries(%entries : !i32s) weights(%weights : !i16s)
        packed(%packed : !i32s) step(%i) {codes = !keys, heads = 4 : i32, weight_stride = 80 : i32}
  }
  return
}

// CHECK-LABEL: @float_totals_are_scaled_and_stored(
// The step buffers are in shared memory, and their first copies start before the loop.
// CHECK: readkv.buffer {{.*}}#readkv.space<scratch>
// CHECK: cp.async.cg.shared.global
// CHECK: nvvm.cp.async.commit.group
// A step waits for its step buffer, reads it, starts a later copy, and multiplies unsigned digits.
// CHECK: scf.for {{.*}} iter_args
// CHECK: nvvm.cp.async.wait.group
// CHECK: nvvm.bar.warp.sync
// CHECK-DAG: nvvm.ldmatrix
// CHECK-DAG: cp.async.cg.shared.global
// CHECK-DAG: nvvm.mma.sync {{.*}}multiplicandAPtxType = #nvvm.mma_type<u8>, multiplicandBPtxType = #nvvm.mma_type<s8>
// CHECK-NOT: atomic_rmw
// CHECK: memref.load %arg5[
// CHECK: vector.store %{{.*}}, %arg6[
// CHECK-NOT: atomic_rmw
func.func @float_totals_are_scaled_and_stored(%n: index, %page_pool: !i8s, %offsets: !i64s,
    %entries: !i32s, %packed: !i32s, %scales: !f32s, %totals: !f32s) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.multiply_digits page_pool(%page_pool : !i8s) page_offsets(%offsets : !i64s)
        entries(%entries : !i32s) weights(%packed : !i32s) scales(%scales : !f32s)
        totals(%totals : !f32s) first_page(%i) slice(%i) first_entry(%i) step_count(%i) head(%i)
        totals_offset(%i)
        {codes = !keys, heads = 4 : i32, weight_stride = 80 : i32, totals_stride = 512 : i32}
  }
  return
}

// Unpacked weights are gathered in the loop, and the scales are not applied.
// CHECK-LABEL: @integer_totals_are_added_atomically(
// CHECK: scf.for {{.*}} iter_args
// CHECK: memref.load %arg4[
// CHECK: nvvm.mma.sync
// CHECK-NOT: %arg5[
// CHECK: memref.atomic_rmw addi %{{.*}}, %arg6[
func.func @integer_totals_are_added_atomically(%n: index, %page_pool: !i8s, %offsets: !i64s,
    %entries: !i32s, %weights: !i16s, %scales: !f32s, %totals: !i32s) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.multiply_digits page_pool(%page_pool : !i8s) page_offsets(%offsets : !i64s)
        entries(%entries : !i32s) weights(%weights : !i16s) scales(%scales : !f32s)
        totals(%totals : !i32s) first_page(%i) slice(%i) first_entry(%i) step_count(%i) head(%i)
        totals_offset(%i)
        {codes = !values, heads = 4 : i32, weight_stride = 512 : i32, totals_stride = 64 : i32}
  }
  return
}

}
