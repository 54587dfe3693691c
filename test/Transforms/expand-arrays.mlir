// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-arrays \
// RUN:   | FileCheck %s --implicit-check-not='readkv.{{load|store}}'

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @load_widens_and_pads(
// CHECK: readkv.subgroup_for
// CHECK-DAG: %[[WIDE:.*]] = arith.extf {{.*}} to vector<32xf32>
// CHECK-DAG: %[[PADDING:.*]] = vector.broadcast %arg2
// CHECK: arith.select %{{.*}}, %[[WIDE]], %[[PADDING]]
func.func @load_widens_and_pads(%n: index, %array: memref<?xf16>, %padding: f32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %x = readkv.load %array[%i] along [-1, 0] padding %padding : memref<?xf16> -> tensor<1x64xf32>
  }
  return
}

// CHECK-LABEL: @store_saturates_and_is_masked(
// CHECK: readkv.subgroup_for
// CHECK: arith.constant {{.*}}6.550400e+04
// CHECK: arith.truncf {{.*}} to vector<32xf16>
// CHECK: vector.{{scatter|maskedstore}}
func.func @store_saturates_and_is_masked(%n: index, %array: memref<?xf16>, %x: tensor<1x64xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.store %x, %array[%i] along [-1, 0] : tensor<1x64xf32>, memref<?xf16>
  }
  return
}

}
