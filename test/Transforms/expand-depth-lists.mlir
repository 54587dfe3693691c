// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-depth-lists \
// RUN:   | FileCheck %s --implicit-check-not=readkv.list_by_depth

!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>

// CHECK-DAG: memref.global {{.*}} @[[FIRST_UNITS:[a-z_0-9]+]] : memref<2xf32> = dense<[2.500000e-01, 5.000000e-01]>
// CHECK-DAG: memref.global {{.*}} @[[SECOND_UNITS:[a-z_0-9]+]] : memref<2xf32> = dense<[1.000000e+00, 4.000000e+00]>
// CHECK-NOT: memref.global
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK: @lists_by_bucketing(
// CHECK: vector.load %arg1[
// CHECK: readkv.bucket_append {{.*}} {count = 2 : i32}
// CHECK: readkv.scan
// CHECK: vector.maskedstore %arg4[
// CHECK: vector.store %{{.*}}, %arg2[
// CHECK: vector.store %{{.*}}, %arg3[
func.func @lists_by_bucketing(%n: index, %depths: !i8s, %items: !i32s, %factors: !f32s,
                              %bounds: !i32s, %end: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.list_by_depth depths(%depths : !i8s) items(%items : !i32s) factors(%factors : !f32s)
        bounds(%bounds : !i32s) begin(%i) end(%end) {capacity = 64 : i32, units = array<f32: 0.25, 0.5>}
  }
  return
}

// Three subgroups count their parts, so that all four know where to put their items.
// CHECK-LABEL: @subgroups_share_a_long_list(
// CHECK: readkv.subgroup_for %c3_i32
// CHECK: readkv.atomic_increment
// CHECK: readkv.subgroup_for %c4_i32
// CHECK: readkv.bucket_append
func.func @subgroups_share_a_long_list(%n: index, %depths: !i8s, %items: !i32s, %factors: !f32s,
                                       %bounds: !i32s, %end: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.list_by_depth depths(%depths : !i8s) items(%items : !i32s) factors(%factors : !f32s)
        bounds(%bounds : !i32s) begin(%i) end(%end)
        {capacity = 1024 : i32, units = array<f32: 0.25, 0.5>}
  }
  return
}

// Tables of one name share a symbol only if their contents are equal.
// CHECK-LABEL: @tables_with_different_contents_do_not_collide(
// CHECK: memref.get_global @[[SECOND_UNITS]] :
// CHECK: memref.get_global @[[FIRST_UNITS]] :
func.func @tables_with_different_contents_do_not_collide(
    %n: index, %depths: !i8s, %items: !i32s, %factors: !f32s, %bounds: !i32s, %end: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.list_by_depth depths(%depths : !i8s) items(%items : !i32s) factors(%factors : !f32s)
        bounds(%bounds : !i32s) begin(%i) end(%end)
        {capacity = 64 : i32, units = array<f32: 1.0, 4.0>, refinement_bits = 2 : i32}
    readkv.list_by_depth depths(%depths : !i8s) items(%items : !i32s) factors(%factors : !f32s)
        bounds(%bounds : !i32s) begin(%i) end(%end) {capacity = 64 : i32, units = array<f32: 0.25, 0.5>}
  }
  return
}

}
