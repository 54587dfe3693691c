// RUN: readkv-opt %s --readkv-set-target --readkv-specialize-layout | FileCheck %s

// One side has odd bits, so the cache has the Lloyd tree, and an allocation must use its gains.
!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 5>>

// CHECK: readkv.allocate {{.*}} <bits = 8, kind = lloyd>
func.func @kernel(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
                  %weights: memref<64xf32>, %depths: memref<64xi8>, %budget: i32) {
  %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
    %loaded = readkv.load %weights[%work_item] along [-1, 0] : memref<64xf32> -> tensor<1x64xf32>
    %chosen = readkv.allocate %loaded, %budget, <bits = 8> : (tensor<1x64xf32>) -> tensor<1x64xi8>
    readkv.store %chosen, %depths[%work_item] along [-1, 0] : tensor<1x64xi8>, memref<64xi8>
  }
  return
}
