// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-verify-lowered-to-functions

func.func @legal(%i: i32) {
  readkv.subgroup_for %i {
  ^bb0(%job: i32):
    %bits = readkv.select_bits 255, %i, %job : i32
  }
  return
}

// -----

!i32s = memref<?xi32>
func.func @buffer() {
  // expected-error @below {{is illegal after lowering to functions}}
  %buffer = readkv.buffer 32 : !i32s
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
func.func @cache(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // expected-error @below {{is illegal after lowering to functions}}
  %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  return
}
