// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-maps \
// RUN:   | FileCheck %s --implicit-check-not=readkv.map

// Whole pages are summed without masks, and the pages' sums are stored as one vector.
// RUN: readkv-opt %S/Inputs/pages.mlir --readkv-select-schedule | readkv-opt --readkv-expand-maps \
// RUN:   | FileCheck %s --check-prefix=PAGES --implicit-check-not=readkv.map
// PAGES: scf.if
// PAGES-NOT: arith.select
// PAGES: } else {
// PAGES: arith.select
// PAGES: vector.reduction <add>
// PAGES: vector.store {{.*}}, vector<32xf32>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @a_column_sum_adds_the_rows(
// CHECK: %[[FIRST:.*]] = vector.load
// CHECK: %[[SECOND:.*]] = vector.load
// CHECK: %[[SUM:.*]] = arith.addf %[[FIRST]], %[[SECOND]]
// CHECK: vector.store %[[SUM]]
func.func @a_column_sum_adds_the_rows(%n: index, %x: tensor<2x256xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %y = readkv.map [column_sum] (%x) : (tensor<2x256xf32>) -> tensor<1x256xf32> {
    ^bb0(%a: f32, %r: i32, %c: i32):
      readkv.yield %a : f32
    }
  }
  return
}

// Each lane takes four elements.
// CHECK-LABEL: @the_body_runs_on_vectors(
// CHECK: %[[RESULT:.*]] = readkv.buffer
// CHECK: readkv.subgroup_for
// CHECK: %[[X:.*]] = vector.load
// CHECK: %[[Y:.*]] = math.exp2 %[[X]] : vector<128xf32>
// CHECK: vector.store %[[Y]], %[[RESULT]]
func.func @the_body_runs_on_vectors(%n: index, %x: tensor<4x256xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %y = readkv.map [each] (%x) : (tensor<4x256xf32>) -> tensor<4x256xf32> {
    ^bb0(%a: f32, %r: i32, %c: i32):
      %power = math.exp2 %a : f32
      readkv.yield %power : f32
    }
  }
  return
}

// CHECK-LABEL: @reductions_end_across_lanes(
// CHECK: vector.reduction <add>
// CHECK: vector.reduction <max
func.func @reductions_end_across_lanes(%n: index, %x: tensor<4x100xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %sum, %max = readkv.map [sum, max] (%x) : (tensor<4x100xf32>) -> (tensor<4x1xf32>, tensor<4x1xf32>) {
    ^bb0(%a: f32, %r: i32, %c: i32):
      readkv.yield %a, %a : f32, f32
    }
  }
  return
}

}
