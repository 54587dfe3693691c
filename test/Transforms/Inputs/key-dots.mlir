// The smallest kernel with a `readkv.prefix_dot`, for the passes that lower it.
!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>

func.func @kernel(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
                  %in: memref<4x64xf32>, %key_depths: memref<64xi8>, %out: memref<4x?xf32>, %end: i32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  %one = arith.constant 1 : index
  %capacity = readkv.capacity %cache : !cache
  readkv.rows (%one) max_tokens %capacity {
  ^bb0(%zero: i32):
    readkv.span %zero to %end
    %keys = readkv.codes %cache[%zero, %zero] : !keys
    %q = readkv.load %in[%zero, %zero] along [0, 1] : memref<4x64xf32> -> tensor<4x64xf32>
    %depths = readkv.load %key_depths[%zero] along [-1, 0] : memref<64xi8> -> tensor<1x64xi8>
    %k = readkv.prefix_read %keys, %depths : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!keys>
    %dots = readkv.prefix_dot %q, %k : (tensor<4x64xf32>, !readkv.prefixes<!keys>) -> tensor<4x?xf32>
    readkv.store %dots, %out[%zero, %zero] along [0, 1] : tensor<4x?xf32>, memref<4x?xf32>
  }
  return
}
