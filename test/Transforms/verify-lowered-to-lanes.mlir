// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-verify-lowered-to-lanes

!i32s = memref<?xi32>
func.func @legal(%x: vector<32xi32>) {
  %buffer = readkv.buffer 32 : !i32s
  %sums = readkv.scan %x : vector<32xi32>
  return
}

// -----

func.func @tensor(%x: tensor<1x1xf32>) {
  // expected-error @below {{is illegal after lowering to lanes}}
  %y = readkv.scalar %x : (tensor<1x1xf32>) -> f32
  return
}

// -----

func.func @two_dimensional_vector(%x: vector<2x32xf32>) {
  // expected-error @below {{is illegal after lowering to lanes}}
  %y = arith.addf %x, %x : vector<2x32xf32>
  return
}

// -----

!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @list_op(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  // expected-error @below {{is illegal after lowering to lanes}}
  readkv.pack_run weights(%floats : !f32s) items(%words : !i32s) factors(%floats : !f32s) packed(%bytes : !i8s)
      scales(%floats : !f32s) sums(%words : !i32s) weight_offset(%i) begin(%i) end(%i) packed_offset(%i)
      scale_index(%i) {run = 64 : i32, range = 64 : i32, bias = 0 : i32}
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
func.func @op_of_an_earlier_lowering(%cache: !cache) {
  // expected-error @below {{is illegal after lowering to splits}}
  %tokens = readkv.page_tokens %cache : !cache
  return
}
