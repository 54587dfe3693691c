// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-projections \
// RUN:   | FileCheck %s --implicit-check-not=readkv.project

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @project_accumulates_vectors(
// CHECK: readkv.prefetch
// CHECK: readkv.subgroup_for
// CHECK: math.fma {{.*}} : vector<32xf32>
func.func @project_accumulates_vectors(%n: index, %b: memref<2x64x64xf32>, %x: tensor<1x64xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %y = readkv.project %x, %b[%i] : tensor<1x64xf32>, memref<2x64x64xf32> -> tensor<1x64xf32>
  }
  return
}

}
