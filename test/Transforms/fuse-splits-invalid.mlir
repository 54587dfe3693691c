// RUN: readkv-opt %s --verify-diagnostics --readkv-select-schedule --readkv-tile-tokens --readkv-fuse-splits

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>

// On a CPU, a split that writes has several tiles.
module attributes {readkv.target = #readkv.target<chip = "host">} {
  func.func @softmax_with_write(%n: index, %keys: !keys, %codes: tensor<?x64xi8>,
      %scales: tensor<?x1xf32>, %logits: tensor<1x?xf32>, %out: memref<?xf32>) {
    // expected-error @below {{cannot contain both a reduction over tokens and a write or decode}}
    readkv.rows (%n) max_tokens %n {
    ^bb0(%i: i32):
      readkv.span %i to %i
      readkv.write %keys, %codes, %scales : !keys, tensor<?x64xi8>, tensor<?x1xf32>
      %p, %lse = readkv.softmax %logits : (tensor<1x?xf32>) -> (tensor<1x?xf32>, tensor<1x1xf32>)
      readkv.store %lse, %out[%i] along [-1, -1] : tensor<1x1xf32>, memref<?xf32>
    }
    return
  }
}
