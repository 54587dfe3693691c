// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-tile-tokens | FileCheck %s
// RUN: sed s/sm_90/host/ %s | readkv-opt --readkv-select-schedule | readkv-opt --readkv-tile-tokens \
// RUN:   | FileCheck %s --check-prefix=CPU

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!values = !readkv.codes<values, !cache>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @each_token_op_gets_separate_splits(
func.func @each_token_op_gets_separate_splits(%n: index, %array: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    // CHECK-NOT: readkv.splits
    // CHECK: readkv.load {{.*}} -> tensor<1x8xf32>
    %channels = readkv.load %array[%i] along [-1, 0] : memref<?xf32> -> tensor<1x8xf32>
    // CHECK: %[[STACK:.*]] = readkv.splits -> tensor<?x1x?xf32>
    // CHECK: %[[LOADED:.*]] = readkv.load
    // CHECK: readkv.yield %[[LOADED]]
    %tokens = readkv.load %array[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
    // CHECK: readkv.splits {
    // CHECK: %[[TILE:.*]] = readkv.split_slice %[[STACK]]
    // CHECK: readkv.store %[[TILE]]
    readkv.store %tokens, %array[%i] along [-1, 0] : tensor<1x?xf32>, memref<?xf32>
  }
  return
}

// CHECK-LABEL: @reductions_merge_by_their_kind(
// CHECK: %[[PARTIALS:.*]]:2 = readkv.splits
// CHECK: readkv.map [sum, max]
// CHECK: readkv.merge <sum> %[[PARTIALS]]#0
// CHECK: readkv.merge <max> %[[PARTIALS]]#1
func.func @reductions_merge_by_their_kind(%n: index, %x: tensor<4x?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %sum, %max = readkv.map [sum, max] (%x) : (tensor<4x?xf32>) -> (tensor<4x1xf32>, tensor<4x1xf32>) {
    ^bb0(%a: f32, %r: i32, %c: i32):
      readkv.yield %a, %a : f32, f32
    }
  }
  return
}

// CHECK-LABEL: @a_product_with_values_is_summed(
// CHECK: %[[PARTIALS:.*]] = readkv.splits -> tensor<?x4x64xf32>
// CHECK: %[[PREFIXES:.*]] = readkv.prefix_read
// CHECK: readkv.prefix_dot %{{.*}}, %[[PREFIXES]]
// CHECK: readkv.merge <sum> %[[PARTIALS]]
func.func @a_product_with_values_is_summed(%n: index, %values: !values, %depths: tensor<1x?xi8>,
                                           %p: tensor<4x?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %v = readkv.prefix_read %values, %depths : (!values, tensor<1x?xi8>) -> !readkv.prefixes<!values>
    %mixed = readkv.prefix_dot %p, %v : (tensor<4x?xf32>, !readkv.prefixes<!values>) -> tensor<4x64xf32>
  }
  return
}

// CHECK-LABEL: @softmax_merges_states_and_rescales(
// CHECK: %[[PARTIALS:.*]]:3 = readkv.splits
// CHECK: readkv.map [max]
// CHECK: %[[MAX:.*]], %[[TOTAL:.*]] = readkv.merge_softmax %[[PARTIALS]]#1, %[[PARTIALS]]#2
// CHECK: readkv.splits -> tensor<?x4x?xf32>
// CHECK: readkv.map [each] (%{{.*}}, %[[MAX]], %[[TOTAL]])
func.func @softmax_merges_states_and_rescales(%n: index, %logits: tensor<4x?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %p, %lse = readkv.softmax %logits : (tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>)
  }
  return
}

// CHECK-LABEL: @a_coarse_softmax_has_16_bit_powers_on_a_gpu(
// CHECK: %[[PARTIALS:.*]]:3 = readkv.splits -> tensor<?x4x?xi16>, tensor<?x4x1xf32>, tensor<?x4x1xf32>
// CHECK: readkv.merge_softmax
// CHECK: readkv.splits -> tensor<?x4x?xf32>
// CHECK: readkv.split_slice %[[PARTIALS]]#0
// CHECK: arith.extui {{.*}} : i16 to i32
// CPU-LABEL: @a_coarse_softmax_has_16_bit_powers_on_a_gpu(
// CPU: :3 = readkv.splits -> tensor<?x4x?xf32>,
func.func @a_coarse_softmax_has_16_bit_powers_on_a_gpu(%n: index, %logits: tensor<4x?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %p, %lse = readkv.softmax %logits {coarse} : (tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>)
  }
  return
}

// CHECK-LABEL: @allocations(
func.func @allocations(%n: index, %budget: i32, %array: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    // CHECK: %[[WEIGHTS:.*]] = readkv.splits
    %weights = readkv.load %array[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
    // CHECK: readkv.allocate_stacked roots %[[WEIGHTS]][{{.*}}], %arg1
    %exact = readkv.allocate roots %weights, %budget, <bits = 8> : (tensor<1x?xf32>) -> tensor<1x?xi8>
    // CHECK: %[[HISTOGRAMS:.*]]:3 = readkv.splits
    // CHECK: readkv.histogram
    // CHECK: %[[THRESHOLDS:.*]] = readkv.threshold %[[HISTOGRAMS]]#1, %[[HISTOGRAMS]]#2, %arg1
    // CHECK: readkv.splits
    // CHECK-DAG: %[[LOG_WEIGHTS:.*]] = readkv.split_slice %[[HISTOGRAMS]]#0
    // CHECK-DAG: %[[THRESHOLD:.*]] = readkv.split_slice %[[THRESHOLDS]]
    // CHECK: readkv.assign_depths %[[LOG_WEIGHTS]], %[[THRESHOLD]]
    %binned = readkv.allocate binned %weights, %budget, <bits = 8> : (tensor<1x?xf32>) -> tensor<1x?xi8>
  }
  return
}

// CHECK-LABEL: @softmax_and_allocate_in_a_split_need_no_merge(
// CHECK: readkv.splits -> tensor<?x1x?xi8>, tensor<?x1x1xf32> {
// CHECK-NOT: readkv.{{splits|softmax|merge}}
// CHECK: readkv.map [max]
// CHECK: readkv.map [each, sum]
// CHECK-NOT: readkv.{{splits|softmax|merge|histogram}}
// CHECK: readkv.allocate binned
// CHECK-NOT: readkv.{{splits|softmax|merge|threshold}}
func.func @softmax_and_allocate_in_a_split_need_no_merge(%n: index, %array: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n interleaved {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %stacks:2 = readkv.splits -> tensor<?x1x?xi8>, tensor<?x1x1xf32> {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %logits = readkv.load %array[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
      %p, %lse = readkv.softmax %logits : (tensor<1x?xf32>) -> (tensor<1x?xf32>, tensor<1x1xf32>)
      %depths = readkv.allocate binned %p, %i, <bits = 8> : (tensor<1x?xf32>) -> tensor<1x?xi8>
      readkv.yield %depths, %lse : tensor<1x?xi8>, tensor<1x1xf32>
    }
  }
  return
}

}
