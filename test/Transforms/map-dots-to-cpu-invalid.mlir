// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-map-dots-to-cpu

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
#schedule = #readkv.schedule<lanes = 4, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "host">} {
  func.func @float16_weights(%bytes: !i8s, %words: !i32s, %floats: !f32s,
      %base: i64, %n: index, %halves: memref<?xf16>) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s)
          base(%base) worker(%i) attributes {codes = !keys, workers = 1 : i32} {
        // expected-error @below {{needs i8 or i16 weights on a CPU}}
        readkv.multiply_run packed(%halves : memref<?xf16>) scales(%floats : !f32s) sums(%words : !i32s)
            totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i) bounds(%i, %i)
            {depths = array<i32: 2>, heads = 4 : i32, run = 64 : i32, packed_stride = 128 : i32, totals_stride = 512 : i32}
      }
    }
    return
  }
}
