// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-tile-tokens

!f32s = memref<?xf32>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @upstream_op_on_tokens(%n: index, %array: !f32s) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.span %i to %i
      %x = readkv.load %array[%i] along [-1, 0] : !f32s -> tensor<1x?xf32>
      // expected-error @below {{has a token dimension, so it must be a tensor op directly in readkv.rows}}
      %y = arith.addf %x, %x : tensor<1x?xf32>
    }
    return
  }
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @tokens_from_an_argument(%n: index, %x: tensor<1x?xf32>) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.span %i to %i
      // expected-error @below {{expects weights that are computed in its readkv.rows}}
      %depths = readkv.allocate %x, %i, <bits = 8> : (tensor<1x?xf32>) -> tensor<1x?xi8>
    }
    return
  }
}

// -----

!f32s = memref<?xf32>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @untiled_tokens_in_splits(%n: index, %array: !f32s) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.span %i to %i
      %x = readkv.load %array[%i] along [-1, 0] : !f32s -> tensor<1x?xf32>
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        // expected-error @below {{is in readkv.splits, but uses tokens from outside it}}
        readkv.store %x, %array[%i] along [-1, 0] : tensor<1x?xf32>, !f32s
        readkv.yield
      }
    }
    return
  }
}
