// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-bufferize-splits

!f32s = memref<?xf32>
func.func @tensor_argument(%x: tensor<1x8xf32>) {
  // expected-error @below {{uses a tensor that has no buffer}}
  %buffer = builtin.unrealized_conversion_cast %x : tensor<1x8xf32> to !f32s
  return
}

// -----

!f32s = memref<?xf32>
func.func @yield_of_an_argument(%n: index, %array: !f32s) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %stack = readkv.splits -> tensor<?x1x8xf32> {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %x = builtin.unrealized_conversion_cast %array : !f32s to tensor<1x8xf32>
      // expected-error @below {{expects each operand to be a cast of a readkv.buffer in the same block}}
      readkv.yield %x : tensor<1x8xf32>
    }
  }
  return
}
