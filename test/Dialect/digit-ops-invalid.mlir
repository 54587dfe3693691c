// RUN: readkv-opt %s --split-input-file --verify-diagnostics

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @cache_without_a_layout(%words: memref<?xi32>, %i: i32) {
  // expected-error @below {{expects uniform codes with a layout}}
  readkv.list_digits entries(%words : memref<?xi32>) step_counts(%words : memref<?xi32>) first_entry(%i)
      list(%i) begin(%i) end(%i) first_depth(%i) {codes = !keys}
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 7>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
func.func @lloyd_code(%words: memref<?xi32>, %i: i32) {
  // expected-error @below {{expects uniform codes with a layout}}
  readkv.list_digits entries(%words : memref<?xi32>) step_counts(%words : memref<?xi32>) first_entry(%i)
      list(%i) begin(%i) end(%i) first_depth(%i) {codes = !keys}
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
func.func @zero_heads(%words: memref<?xi32>, %weights: memref<?xi16>, %i: i32) {
  // expected-error @below {{expects 1 to 64 heads, but got 0}}
  readkv.pack_digit_weights entries(%words : memref<?xi32>) weights(%weights : memref<?xi16>)
      packed(%words : memref<?xi32>) step(%i) {codes = !keys, heads = 0 : i32, weight_stride = 80 : i32}
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!i64s = memref<?xi64>
!f32s = memref<?xf32>
func.func @too_many_heads(%page_pool: !i8s, %offsets: !i64s, %words: !i32s, %floats: !f32s, %i: i32) {
  // expected-error @below {{expects 1 to 64 heads, but got 65}}
  readkv.multiply_digits page_pool(%page_pool : !i8s) page_offsets(%offsets : !i64s)
      entries(%words : !i32s) weights(%words : !i32s) scales(%floats : !f32s) totals(%floats : !f32s)
      first_page(%i) slice(%i) first_entry(%i) step_count(%i) head(%i) totals_offset(%i)
      {codes = !keys, heads = 65 : i32, weight_stride = 80 : i32, totals_stride = 512 : i32}
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i32s = memref<?xi32>
func.func @refinement_without_depths(%words: !i32s, %i: i32) {
  // expected-error @below {{expects depths with 'refines'}}
  readkv.list_digits entries(%words : !i32s) step_counts(%words : !i32s) first_entry(%i) list(%i) begin(%i)
      end(%i) first_depth(%i) {codes = !keys, refines}
  return
}
