// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-pack-runs \
// RUN:   | FileCheck %s --implicit-check-not=readkv.pack_run

!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @packs_by_gathering_and_narrowing(
// CHECK: vector.gather %arg1[
// CHECK: vector.reduction <max
// CHECK: %[[NARROW:.*]] = arith.trunci {{.*}} to vector<32xi8>
// CHECK: vector.store %[[NARROW]], %arg3[
// CHECK-DAG: memref.store %{{.*}}, %arg4[
// CHECK-DAG: memref.store %{{.*}}, %arg5[
func.func @packs_by_gathering_and_narrowing(%n: index, %weights: !f32s, %items: !i32s, %packed: !i8s,
                                            %scales: !f32s, %sums: !i32s, %factors: !f32s, %end: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.pack_run weights(%weights : !f32s) items(%items : !i32s) factors(%factors : !f32s)
        packed(%packed : !i8s) scales(%scales : !f32s) sums(%sums : !i32s) weight_offset(%i) begin(%i)
        end(%end) packed_offset(%i) scale_index(%i) {run = 32 : i32, range = 128 : i32, bias = 0 : i32}
  }
  return
}

}
