// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-exact-allocation \
// RUN:   | FileCheck %s --implicit-check-not=readkv.allocate

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// A one-bit code has one gain, 2 / pi. The scan distributes the remaining budget over the ties, in order.
// CHECK-LABEL: @searches_and_breaks_ties(
// CHECK: scf.while
// CHECK: arith.constant {{.*}}0.636619
// CHECK: readkv.scan
func.func @searches_and_breaks_ties(%n: index, %weights: tensor<1x64xf32>, %budget: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %depths = readkv.allocate %weights, %budget, <bits = 1> : (tensor<1x64xf32>) -> tensor<1x64xi8>
  }
  return
}

// CHECK-LABEL: @roots_take_the_root_of_each_gain(
// CHECK: scf.while
// CHECK: arith.constant {{.*}}0.797884
func.func @roots_take_the_root_of_each_gain(%n: index, %weights: tensor<?x1x?xf32>, %budget: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %depths = readkv.allocate_stacked roots %weights[%i to %i], %budget, <bits = 1>
        : (tensor<?x1x?xf32>) -> tensor<?x1x?xi8>
  }
  return
}

// CHECK-LABEL: @budget_group_waits_for_member_weights(
// CHECK: readkv.budget_group_barrier
// CHECK: scf.while
// CHECK: readkv.budget_group_buffer
func.func @budget_group_waits_for_member_weights(%weights: tensor<1x64xf32>, %budget: i32) {
  %heads = arith.constant 2 : index
  readkv.rows (%heads) max_tokens %heads {
  ^bb0(%i: i32):
    %depths = readkv.allocate pooled %weights, %budget, <bits = 1>
        : (tensor<1x64xf32>) -> tensor<1x64xi8>
  }
  return
}

// The first digit of the uniform code has the gain 1 - 0.137, and costs 2 bits of the budget.
// CHECK-LABEL: @a_uniform_refinement_adds_two_bits(
// CHECK: %[[TWO:.*]] = arith.constant 2 : i32
// CHECK: arith.div{{.}}i %{{.*}}, %[[TWO]]
// CHECK: scf.while
// CHECK: arith.constant {{.*}}0.862999
func.func @a_uniform_refinement_adds_two_bits(%n: index, %weights: tensor<1x64xf32>, %budget: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %depths = readkv.allocate %weights, %budget, <bits = 2> : (tensor<1x64xf32>) -> tensor<1x64xi8>
  }
  return
}

}
