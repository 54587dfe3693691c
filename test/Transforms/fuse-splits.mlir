// RUN: readkv-opt %s --readkv-select-schedule --readkv-tile-tokens | readkv-opt --readkv-fuse-splits \
// RUN:   | FileCheck %s --implicit-check-not=readkv.splits

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @chain_is_fused(
// CHECK: readkv.splits {
// CHECK: %[[TILE:.*]] = readkv.load
// CHECK: readkv.store %[[TILE]]
func.func @chain_is_fused(%n: index, %in: memref<?xf32>, %out: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %x = readkv.load %in[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
    readkv.store %x, %out[%i] along [-1, 0] : tensor<1x?xf32>, memref<?xf32>
  }
  return
}

// Only the partial sums cross the merge. The tokens are loaded again.
// CHECK-LABEL: @merge_prevents_fusion(
// CHECK: %[[PARTIALS:.*]] = readkv.splits -> tensor<?x1x1xf32> {
// CHECK: readkv.load
// CHECK: %[[SUM:.*]] = readkv.merge <sum> %[[PARTIALS]]
// CHECK: readkv.splits {
// CHECK: %[[AGAIN:.*]] = readkv.load
// CHECK: readkv.map [each] (%[[AGAIN]], %[[SUM]])
func.func @merge_prevents_fusion(%n: index, %in: memref<?xf32>, %out: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %x = readkv.load %in[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
    %sum = readkv.map [sum] (%x) : (tensor<1x?xf32>) -> tensor<1x1xf32> {
    ^bb0(%a: f32, %r: i32, %c: i32):
      readkv.yield %a : f32
    }
    %shares = readkv.map [each] (%x, %sum) : (tensor<1x?xf32>, tensor<1x1xf32>) -> tensor<1x?xf32> {
    ^bb0(%a: f32, %total: f32, %r: i32, %c: i32):
      %share = arith.divf %a, %total : f32
      readkv.yield %share : f32
    }
    readkv.store %shares, %out[%i] along [-1, 0] : tensor<1x?xf32>, memref<?xf32>
  }
  return
}

// The exponentials are a result of the softmax's reduction, so they are not rematerialized.
// CHECK-LABEL: @reduction_results_are_not_rematerialized(
// CHECK: %[[KEPT:.*]]:3 = readkv.splits -> tensor<?x1x?xf32>,
// CHECK: readkv.merge_softmax
// CHECK: readkv.splits {
// CHECK-NOT: readkv.load
// CHECK: readkv.split_slice %[[KEPT]]#0
func.func @reduction_results_are_not_rematerialized(%n: index, %in: memref<?xf32>, %out: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %x = readkv.load %in[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
    %p, %lse = readkv.softmax %x : (tensor<1x?xf32>) -> (tensor<1x?xf32>, tensor<1x1xf32>)
    readkv.store %p, %out[%i] along [-1, 0] : tensor<1x?xf32>, memref<?xf32>
  }
  return
}

}
