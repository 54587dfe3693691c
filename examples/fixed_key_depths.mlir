// A custom reader, composed from the ops that `readkv.attention` itself decomposes into.
//
// The standard reader chooses key depths for each query. This one takes them from an array, which a
// calibration run might fill, and chooses only the depths of the values. To stay short, it takes one
// query token per sequence, and has no window, soft cap, sinks or checks for NaN.
//
//   readkv-opt examples/fixed_key_depths.mlir --readkv-pipeline=target=sm_90 --emit=ptx
//
// To run it, give the text to `readkv.Kernel`, as test/Pipeline/Inputs/fixed_key_depths.py does.

// 8 query heads share 2 KV heads of 64 channels, so each group has 4.
!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64,
                       keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>
!activations = memref<?x8x64xf32>
!means = memref<2x64xf32>
!bases = memref<2x64x64xf32>

// A vector is stored as codes z and a scale s, and stands for m + s B z. `key_basis` is the keys' B,
// and `value_decoder` the transpose of the values' B.
func.func @attend(%pages: memref<?x?xi8>, %page_table: memref<?x?xi32>, %lengths: memref<?xi32>,
                  %queries: !activations, %output: !activations,
                  %key_basis: !bases, %value_mean: !means, %value_decoder: !bases,
                  %key_depths: memref<2x64xi8>, %value_bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %page_table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache

  // 1. Define the parallel work items: one for each sequence and KV head.
  %first_axis = arith.constant 0 : index
  %batch = memref.dim %queries, %first_axis : !activations
  %kv_heads = arith.constant 2 : index
  %capacity = readkv.capacity %cache : !cache
  readkv.rows (%batch, %kv_heads) max_tokens %capacity {
  ^bb0(%sequence: i32, %head: i32):
    %zero = arith.constant 0 : i32
    %group = arith.constant 4 : i32
    %first_head = arith.muli %head, %group : i32

    // From here on, `?` in a tensor means these tokens. The compiler partitions them into splits.
    %length, %valid = readkv.length %cache[%sequence] : !cache
    readkv.span %zero to %length

    // 2. Score the keys. As q . (m + s B z) = q . m + s (q B) . z, the basis folds into the queries,
    // and the keys are never dequantized. q . m is the same for all tokens, so the softmax ignores it.
    %q = readkv.load %queries[%sequence, %first_head, %zero] along [1, 2]
        : !activations -> tensor<4x64xf32>
    %folded = readkv.project %q, %key_basis[%head] : tensor<4x64xf32>, !bases -> tensor<4x64xf32>

    // Here the standard reader has a `readkv.allocate`. With the uniform code, which is the default
    // for an even number of bits, an odd depth is rounded down to whole 2-bit digits.
    %channel_depths = readkv.load %key_depths[%head, %zero] along [-1, 1]
        : memref<2x64xi8> -> tensor<1x64xi8>

    %keys = readkv.codes %cache[%sequence, %head] : !keys
    %key_prefixes = readkv.prefix_read %keys, %channel_depths
        : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!keys>
    %dots = readkv.prefix_dot %folded, %key_prefixes
        : (tensor<4x64xf32>, !readkv.prefixes<!keys>) -> tensor<4x?xf32>

    // 3. Turn the scores into probabilities. The softmax works in base 2.
    %log2e = arith.constant 1.44269504 : f32
    %factor = arith.mulf %scale, %log2e : f32
    %key_scales = readkv.scales %keys : (!keys) -> tensor<1x?xf32>
    %logits = readkv.map [each] (%dots, %key_scales)
        : (tensor<4x?xf32>, tensor<1x?xf32>) -> tensor<4x?xf32> {
    ^bb0(%dot: f32, %s: f32, %member: i32, %token: i32):
      %score = arith.mulf %dot, %s : f32
      %logit = arith.mulf %score, %factor : f32
      readkv.yield %logit : f32
    }
    %probabilities, %lse = readkv.softmax %logits
        : (tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>)

    // 4. Choose the values' depths. A token's codes enter the output with the weight p s, so the
    // norm of that over the group is the square root of what its error costs.
    %values = readkv.codes %cache[%sequence, %head] : !values
    %value_scales = readkv.scales %values : (!values) -> tensor<1x?xf32>
    %weights = readkv.map [each] (%probabilities, %value_scales)
        : (tensor<4x?xf32>, tensor<1x?xf32>) -> tensor<4x?xf32> {
    ^bb0(%p: f32, %s: f32, %member: i32, %token: i32):
      %weight = arith.mulf %p, %s : f32
      readkv.yield %weight : f32
    }
    %importance = readkv.map [norm] (%weights) : (tensor<4x?xf32>) -> tensor<1x?xf32> {
    ^bb0(%weight: f32, %member: i32, %token: i32):
      readkv.yield %weight : f32
    }
    %tokens = arith.sitofp %length : i32 to f64
    %bits = arith.mulf %value_bits, %tokens : f64
    %budget = arith.fptosi %bits : f64 to i32
    %token_depths = readkv.allocate binned roots %importance, %budget, <bits = 8>
        : (tensor<1x?xf32>) -> tensor<1x?xi8>

    // 5. Sum the values with the same two ops that scored the keys, and undo the basis once. The
    // probabilities add up to 1, so the mean is added once too.
    %value_prefixes = readkv.prefix_read %values, %token_depths
        : (!values, tensor<1x?xi8>) -> !readkv.prefixes<!values>
    %weighted_sum = readkv.prefix_dot %weights, %value_prefixes
        : (tensor<4x?xf32>, !readkv.prefixes<!values>) -> tensor<4x64xf32>
    %centered = readkv.project %weighted_sum, %value_decoder[%head]
        : tensor<4x64xf32>, !bases -> tensor<4x64xf32>
    %mean = readkv.load %value_mean[%head, %zero] along [-1, 1] : !means -> tensor<1x64xf32>
    %result = readkv.map [each] (%centered, %mean)
        : (tensor<4x64xf32>, tensor<1x64xf32>) -> tensor<4x64xf32> {
    ^bb0(%x: f32, %m: f32, %member: i32, %channel: i32):
      %sum = arith.addf %x, %m : f32
      readkv.yield %sum : f32
    }
    readkv.store %result, %output[%sequence, %first_head, %zero] along [1, 2]
        : tensor<4x64xf32>, !activations
  }
  return
}
