// RUN: readkv-opt %s --readkv-select-schedule --readkv-tile-tokens --readkv-fuse-splits \
// RUN:   --readkv-expand-prefix-dot | FileCheck %s --implicit-check-not='readkv.{{list_by_depth|pack_run}}'

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64,
    keys = <bits = 8, kind = lloyd>, values = <bits = 8, kind = lloyd>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// A channel has one depth in all splits, but a token belongs to one of them.
// CHECK: readkv.list_by_depth
// CHECK-COUNT-2: readkv.pack_run
// CHECK: readkv.splits
// CHECK: readkv.stream {{.*}}codes = !keys
// CHECK: readkv.list_by_depth
// CHECK-COUNT-2: readkv.pack_run
// CHECK: readkv.stream {{.*}}codes = !values
// CHECK: readkv.merge <sum>
func.func @only_the_list_of_keys_precedes_the_splits(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %n: index,
    %q: tensor<4x64xf32>, %by_channel: tensor<1x64xi8>, %by_token: memref<?xi8>,
    %out: memref<4x64xf32>) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %keys = readkv.codes %cache[%i, %i] : !keys
    %k = readkv.prefix_read %keys, %by_channel : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!keys>
    %dots = readkv.prefix_dot %q, %k : (tensor<4x64xf32>, !readkv.prefixes<!keys>) -> tensor<4x?xf32>
    %values = readkv.codes %cache[%i, %i] : !values
    %depths = readkv.load %by_token[%i] along [-1, 0] : memref<?xi8> -> tensor<1x?xi8>
    %v = readkv.prefix_read %values, %depths : (!values, tensor<1x?xi8>) -> !readkv.prefixes<!values>
    %mixed = readkv.prefix_dot %dots, %v : (tensor<4x?xf32>, !readkv.prefixes<!values>) -> tensor<4x64xf32>
    readkv.store %mixed, %out[%i, %i] along [0, 1] : tensor<4x64xf32>, memref<4x64xf32>
  }
  return
}

}
