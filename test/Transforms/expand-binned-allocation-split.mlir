// RUN: readkv-opt %s --readkv-select-schedule --readkv-expand-binned-allocation \
// RUN:   | FileCheck %s --implicit-check-not='readkv.{{allocate|splits|split_count}}'

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// One split counts its log-weights, searches their prefix sums and stores its depths.
// CHECK: readkv.splits
// CHECK: readkv.atomic_increment
// CHECK: readkv.scan
// CHECK: vector.store {{.*}} vector<{{[0-9]+}}xi8>
// CHECK: readkv.yield
func.func @kernel(%n: index, %in: memref<?xf32>, %end: i32, %budget: i32) {
  readkv.rows (%n) max_tokens %n interleaved {
  ^bb0(%i: i32):
    readkv.span %i to %end
    %stack = readkv.splits -> tensor<?x1x?xi8> {
    ^bb0(%start: i32, %first: i32, %last: i32):
      %weights = readkv.load %in[%i] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
      %depths = readkv.allocate binned %weights, %budget, <bits = 8> : (tensor<1x?xf32>) -> tensor<1x?xi8>
      readkv.yield %depths : tensor<1x?xi8>
    }
  }
  return
}

}
