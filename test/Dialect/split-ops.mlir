// RUN: readkv-opt %s | readkv-opt | FileCheck %s
// RUN: readkv-opt %s --mlir-print-op-generic | readkv-opt | FileCheck %s

// CHECK-LABEL: @splits(
func.func @splits(%stack: tensor<?x4x?xf32>, %buffer: memref<?xf32>, %n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // CHECK: = readkv.splits -> tensor<?x4x?xf32> {
    // CHECK: %[[TILE:.*]] = readkv.split_slice %arg0 : tensor<?x4x?xf32> -> tensor<4x?xf32>
    // CHECK: readkv.yield %[[TILE]] : tensor<4x?xf32>
    %copy = readkv.splits -> tensor<?x4x?xf32> {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %tile = readkv.split_slice %stack : tensor<?x4x?xf32> -> tensor<4x?xf32>
      readkv.yield %tile : tensor<4x?xf32>
    }
    // CHECK: readkv.splits {
    // CHECK: readkv.split_slice %arg1 : memref<?xf32> -> memref<?xf32>
    // CHECK: readkv.yield{{$}}
    readkv.splits {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %part = readkv.split_slice %buffer : memref<?xf32> -> memref<?xf32>
      readkv.yield
    }
  }
  return
}

// CHECK-LABEL: @merges(
func.func @merges(%maxima: tensor<?x4x1xf32>, %sum_exps: tensor<?x4x1xf32>) {
  // CHECK: readkv.merge <max> %arg0 : tensor<?x4x1xf32> -> tensor<4x1xf32>
  %merged = readkv.merge <max> %maxima : tensor<?x4x1xf32> -> tensor<4x1xf32>
  // CHECK: readkv.merge_softmax %arg0, %arg1 : (tensor<?x4x1xf32>, tensor<?x4x1xf32>) -> (tensor<4x1xf32>, tensor<4x1xf32>)
  %max, %sum_exp = readkv.merge_softmax %maxima, %sum_exps
      : (tensor<?x4x1xf32>, tensor<?x4x1xf32>) -> (tensor<4x1xf32>, tensor<4x1xf32>)
  return
}

// CHECK-LABEL: @merge_means(
func.func @merge_means(%means: tensor<?x4x64xf32>, %lses: tensor<?x4x1xf32>) {
  // CHECK: readkv.merge_means %arg0, %arg1 : (tensor<?x4x64xf32>, tensor<?x4x1xf32>) -> (tensor<4x64xf32>, tensor<4x1xf32>)
  %mean, %lse = readkv.merge_means %means, %lses
      : (tensor<?x4x64xf32>, tensor<?x4x1xf32>) -> (tensor<4x64xf32>, tensor<4x1xf32>)
  return
}

// CHECK-LABEL: @exact_allocation(
func.func @exact_allocation(%weights: tensor<?x1x?xf32>, %begin: i32, %end: i32, %budget: i32) {
  // CHECK: readkv.allocate_stacked roots %arg0[%arg1 to %arg2], %arg3, <bits = 8> : (tensor<?x1x?xf32>) -> tensor<?x1x?xi8>
  %depths = readkv.allocate_stacked roots %weights[%begin to %end], %budget, <bits = 8>
      : (tensor<?x1x?xf32>) -> tensor<?x1x?xi8>
  return
}

// CHECK-LABEL: @binned_allocation(
func.func @binned_allocation(%weights: tensor<1x?xf32>, %max_log_weights: tensor<?x1x1xi32>,
                             %counts: tensor<?x1x1664xi16>, %budget: i32, %threshold: tensor<1x3xi32>) {
  // CHECK: %[[LOG_WEIGHTS:[^,]*]], {{.*}} = readkv.histogram %arg0 {roots} : (tensor<1x?xf32>) -> (tensor<1x?xi16>, tensor<1x1xi32>, tensor<1x1664xi16>)
  %log_weights, %max_log_weight, %bins = readkv.histogram %weights {roots}
      : (tensor<1x?xf32>) -> (tensor<1x?xi16>, tensor<1x1xi32>, tensor<1x1664xi16>)
  // CHECK: readkv.threshold %arg1, %arg2, %arg3 {code = #readkv.code<bits = 8>} : {{.*}} -> tensor<?x1x3xi32>
  %thresholds = readkv.threshold %max_log_weights, %counts, %budget {code = #readkv.code<bits = 8>}
      : (tensor<?x1x1xi32>, tensor<?x1x1664xi16>, i32) -> tensor<?x1x3xi32>
  // CHECK: readkv.assign_depths %[[LOG_WEIGHTS]], %arg4 {code = #readkv.code<bits = 8>} : {{.*}} -> tensor<1x?xi8>
  %depths = readkv.assign_depths %log_weights, %threshold {code = #readkv.code<bits = 8>}
      : (tensor<1x?xi16>, tensor<1x3xi32>) -> tensor<1x?xi8>
  return
}
