// RUN: readkv-opt %s --readkv-set-target=target=sm_90 --readkv-select-schedule --readkv-tile-tokens \
// RUN:   --readkv-fuse-splits | readkv-opt --readkv-expand-binned-allocation \
// RUN:   | FileCheck %s --implicit-check-not='readkv.{{histogram|threshold|assign_depths}}'

// Each split counts its log-weights.
// CHECK: readkv.splits
// CHECK: readkv.atomic_increment
// CHECK: readkv.yield

// The work item computes prefix sums over the splits' bins.
// CHECK: readkv.split_count
// CHECK: readkv.scan

// Each split stores its depths.
// CHECK: readkv.splits
// CHECK: vector.store {{.*}} vector<128xi8>
func.func @kernel(%in: memref<?xf32>, %out: memref<?xi8>, %end: i32, %budget: i32) {
  %n = arith.constant 4096 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %end
    %weights = readkv.load %in[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
    %depths = readkv.allocate binned %weights, %budget, <bits = 8> : (tensor<1x?xf32>) -> tensor<1x?xi8>
    readkv.store %depths, %out[%i] along [-1, 0] : tensor<1x?xi8>, memref<?xi8>
  }
  return
}
