// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-merges \
// RUN:   | FileCheck %s --implicit-check-not=readkv.merge

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @merge_loops_over_the_splits(
// CHECK: %[[SPLITS:.*]] = readkv.split_count
// CHECK: scf.for {{.*}} to %[[SPLITS]]
// CHECK-COUNT-16: arith.addf {{.*}} : vector<128xf32>
func.func @merge_loops_over_the_splits(%n: index, %partials: tensor<?x4x256xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %sum = readkv.merge <sum> %partials : tensor<?x4x256xf32> -> tensor<4x256xf32>
  }
  return
}

// CHECK-LABEL: @sum_exps_are_rescaled_to_the_maximum(
// CHECK: vector.reduction <max
// CHECK: math.exp2
// CHECK: vector.reduction <add>
func.func @sum_exps_are_rescaled_to_the_maximum(%n: index, %x: tensor<?x4x1xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %max, %total = readkv.merge_softmax %x, %x
        : (tensor<?x4x1xf32>, tensor<?x4x1xf32>) -> (tensor<4x1xf32>, tensor<4x1xf32>)
  }
  return
}

// The slices of interleaved splits are in a ring buffer, so they are indexed through workspace_index.
// CHECK-LABEL: @means_are_weighted_by_their_log_sum_exps(
// CHECK: readkv.workspace_index
// CHECK: vector.reduction <max
// CHECK: vector.reduction <add>
// CHECK: math.log2
// CHECK: readkv.split_count
// CHECK: math.exp2
// CHECK: math.fma
func.func @means_are_weighted_by_their_log_sum_exps(%n: index, %means: tensor<?x4x64xf32>,
                                                    %lses: tensor<?x4x1xf32>) {
  readkv.rows (%n) max_tokens %n interleaved {
  ^bb0(%i: i32):
    readkv.splits {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      readkv.yield
    }
    %mean, %lse = readkv.merge_means %means, %lses
        : (tensor<?x4x64xf32>, tensor<?x4x1xf32>) -> (tensor<4x64xf32>, tensor<4x1xf32>)
  }
  return
}

}
