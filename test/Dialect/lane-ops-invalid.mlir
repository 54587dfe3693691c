// RUN: readkv-opt %s --split-input-file --verify-diagnostics

func.func @subgroup_for_without_an_index(%count: i32) {
  // expected-error @below {{expects a body that takes one i32}}
  readkv.subgroup_for %count {
  ^bb0:
  }
  return
}

// -----

func.func @nested_subgroup_for(%count: i32) {
  readkv.subgroup_for %count {
  ^bb0(%outer: i32):
    // expected-error @below {{cannot be nested}}
    readkv.subgroup_for %count {
    ^bb0(%inner: i32):
    }
  }
  return
}

// -----

!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @run_without_a_stream(%bytes: !i8s, %words: !i32s, %floats: !f32s, %i: i32) {
  // expected-error @below {{must be inside readkv.stream}}
  readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
      totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i)
      bounds(%i, %i)
      {depths = array<i32: 3>, heads = 4 : i32, run = 64 : i32,
       packed_stride = 128 : i32, totals_stride = 512 : i32}
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @too_few_bounds(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s) base(%base)
      worker(%i) attributes {codes = !keys, workers = 1 : i32} {
    // expected-error @below {{expects one more bound than its 2 depths, but got 2}}
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i)
        bounds(%i, %i)
        {depths = array<i32: 3, 2>, heads = 4 : i32, run = 64 : i32,
         packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8, kind = lloyd>, values = <bits = 8>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @too_deep_for_8_bit_weights(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s) base(%base)
      worker(%i) attributes {codes = !keys, workers = 1 : i32} {
    // expected-error @below {{expects depths from 1 to 5 in steps of 1}}
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i)
        bounds(%i, %i)
        {depths = array<i32: 6>, heads = 4 : i32, run = 64 : i32,
         packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 3>, values = <bits = 8>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @deeper_than_the_streams_code(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s) base(%base)
      worker(%i) attributes {codes = !keys, workers = 1 : i32} {
    // expected-error @below {{expects depths from 1 to 3}}
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i)
        bounds(%i, %i)
        {depths = array<i32: 4>, heads = 4 : i32, run = 64 : i32,
         packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  return
}

// -----

func.func @narrow_fields(%word: i32) {
  // expected-error @below {{expects results that make fields of 4 or 8 bits, but they make 2}}
  %field = readkv.code_fields %word {digit = 2 : i32, first = 0 : i32, last = 2 : i32}
      : (i32) -> i32
  return
}

// -----

func.func @bits_beyond_the_digits(%word: i32) {
  // expected-error @below {{expects a range of bits that lies in its digits and fits a field}}
  %field = readkv.code_fields %word {digit = 4 : i32, first = 0 : i32, last = 5 : i32}
      : (i32) -> i32
  return
}

// -----

func.func @swizzled_nibbles(%word: i32) {
  // expected-error @below {{expects digit = 1 and first = 0 with 'swizzled'}}
  %field = readkv.code_fields %word {digit = 4 : i32, first = 0 : i32, last = 4 : i32, swizzled}
      : (i32) -> i32
  return
}

// -----

func.func @nine_bits_per_byte(%bytes: vector<16xi8>) {
  // expected-error @below {{with at most 8 elements}}
  %moved = readkv.move_bits %bytes, [0, 0, 0, 0, 0, 0, 0, 0, 0] : vector<16xi8>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @uniform_depth_above_6(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s) base(%base)
      worker(%i) attributes {codes = !keys, workers = 1 : i32} {
    // expected-error @below {{expects depths from 2 to 6 in steps of 2}}
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i)
        bounds(%i, %i)
        {depths = array<i32: 8>, heads = 4 : i32, run = 64 : i32,
         packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @odd_uniform_depth(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s) base(%base)
      worker(%i) attributes {codes = !keys, workers = 1 : i32} {
    // expected-error @below {{expects depths from 2 to 6 in steps of 2}}
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i)
        bounds(%i, %i)
        {depths = array<i32: 3>, heads = 4 : i32, run = 64 : i32,
         packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  return
}

// -----

func.func @offset_without_a_space() {
  // expected-error @below {{expects a type in a #readkv.space}}
  %buffer = readkv.buffer 8 at 128 : memref<?xi8>
  return
}

// -----

func.func @integer_memory_space() {
  // expected-error @below {{expects a type in a #readkv.space}}
  %buffer = readkv.buffer 8 : memref<?xi8, 3>
  return
}

// -----

func.func @per_split_scratch_buffer() {
  // expected-error @below {{cannot be per_split in scratch memory}}
  %buffer = readkv.buffer 8 per_split : memref<?xi8, #readkv.space<scratch>>
  return
}

// -----

func.func @misaligned_offset() {
  // expected-error @below {{expects an offset that is a multiple of 128, but got 64}}
  %buffer = readkv.buffer 8 at 64 : memref<?xi8, #readkv.space<scratch>>
  return
}

// -----

func.func @phase_outside_rows() {
  // expected-error @below {{expects parent op 'readkv.rows'}}
  readkv.phase {
  ^bb0:
  }
  return
}

// -----

func.func @per_split_phase_without_arguments(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{expects a body that takes 3 i32 arguments}}
    readkv.phase per_split {
    ^bb0:
    }
  }
  return
}

// -----

func.func @work_item_phase_with_arguments(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{expects a body that takes 0 i32 arguments}}
    readkv.phase {
    ^bb0(%start: i32):
    }
  }
  return
}

// -----

func.func @scratch_buffer_outside_its_phase(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    %buffer = readkv.buffer 8 : memref<?xi32, #readkv.space<scratch>>
    readkv.phase {
      // expected-error @below {{uses a buffer from outside its phase, which must be in the workspace}}
      memref.store %work_item, %buffer[%n] : memref<?xi32, #readkv.space<scratch>>
    }
  }
  return
}

// -----

func.func @scan_in_per_lane(%i: i32) {
  readkv.per_lane {
    %x = vector.broadcast %i : i32 to vector<32xi32>
    // expected-error @below {{is subgroup-wide, so it is not allowed in readkv.per_lane}}
    %sums = readkv.scan %x : vector<32xi32>
  }
  return
}

// -----

func.func @subgroup_vector_in_per_lane(%x: vector<32xi32>) {
  readkv.per_lane {
    // expected-error @below {{is in readkv.per_lane, but uses a subgroup-wide 'vector<32xi32>'}}
    %sum = arith.addi %x, %x : vector<32xi32>
  }
  return
}

// -----

func.func @barrier_with_a_dynamic_group(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    // expected-error @below {{uses a budget group, so the last size of readkv.rows must be a constant up to 128}}
    readkv.budget_group_barrier
  }
  return
}

// -----

!i32s = memref<?xi32>
func.func @member_buffer_outside_rows(%words: !i32s, %i: i32) {
  // expected-error @below {{uses a budget group, so the last size of readkv.rows must be a constant up to 128}}
  %other = readkv.budget_group_buffer %words[%i] : !i32s
  return
}

// -----

!i32s = memref<?xi32>
func.func @unaligned_copy(%words: !i32s) {
  // expected-error @below {{expects bytes to be a multiple of 128, but got 100}}
  readkv.copy workspace(%words : !i32s) scratch(%words : !i32s) {bytes = 100}
  return
}

// -----

!i32s = memref<?xi32>
func.func @empty_copy(%words: !i32s) {
  // expected-error @below {{expects bytes from 128 to 67108864, but got 0}}
  readkv.copy workspace(%words : !i32s) scratch(%words : !i32s) {bytes = 0}
  return
}

// -----

!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @list_without_units(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  // expected-error @below {{expects the number of units times refinement_bits from 1 to 8, but got 0}}
  readkv.list_by_depth depths(%bytes : !i8s) items(%words : !i32s) factors(%floats : !f32s)
      bounds(%words : !i32s) begin(%i) end(%i) {capacity = 64 : i32, units = array<f32>}
  return
}

// -----

!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @run_of_partial_words(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  // expected-error @below {{expects run to be a multiple of 4, but got 6}}
  readkv.pack_run weights(%floats : !f32s) items(%words : !i32s) factors(%floats : !f32s) packed(%bytes : !i8s)
      scales(%floats : !f32s) sums(%words : !i32s) weight_offset(%i) begin(%i) end(%i) packed_offset(%i)
      scale_index(%i) {run = 6 : i32, range = 64 : i32, bias = 0 : i32}
  return
}

// -----

!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @range_beyond_a_byte(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  // expected-error @below {{expects range from 1 to 128, but got 256}}
  readkv.pack_run weights(%floats : !f32s) items(%words : !i32s) factors(%floats : !f32s) packed(%bytes : !i8s)
      scales(%floats : !f32s) sums(%words : !i32s) weight_offset(%i) begin(%i) end(%i) packed_offset(%i)
      scale_index(%i) {run = 64 : i32, range = 256 : i32, bias = 0 : i32}
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @stream_without_a_layout(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  // expected-error @below {{expects codes with a layout}}
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s)
      base(%base) worker(%i) attributes {codes = !keys, workers = 1 : i32} {
  ^bb0:
  }
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @queue_without_state(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32,
    %lines: memref<?xi64>) {
  // expected-error @below {{expects a queue of 2 buffers, but got 1}}
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s)
      queue(%lines : memref<?xi64>)
      base(%base) worker(%i) attributes {codes = !keys, workers = 1 : i32} {
  ^bb0:
  }
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @run_without_heads(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s)
      base(%base) worker(%i) attributes {codes = !keys, workers = 1 : i32} {
    // expected-error @below {{expects heads from 1 to 64, but got 0}}
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i) bounds(%i, %i)
        {depths = array<i32: 2>, heads = 0 : i32, run = 64 : i32, packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!i8s = memref<?xi8>
!i32s = memref<?xi32>
!f32s = memref<?xf32>
func.func @run_without_depths(%bytes: !i8s, %words: !i32s, %floats: !f32s, %base: i64, %i: i32) {
  readkv.stream page_pool(%bytes : !i8s) addresses(%words : !i32s) bounds(%words : !i32s)
      base(%base) worker(%i) attributes {codes = !keys, workers = 1 : i32} {
    // expected-error @below {{expects the number of depths from 1 to 8, but got 0}}
    readkv.multiply_run packed(%bytes : !i8s) scales(%floats : !f32s) sums(%words : !i32s)
        totals(%floats : !f32s) packed_offset(%i) scale_index(%i) totals_offset(%i) head(%i) bounds(%i)
        {depths = array<i32>, heads = 4 : i32, run = 64 : i32, packed_stride = 128 : i32, totals_stride = 512 : i32}
  }
  return
}

// -----

func.func @source_beyond_a_byte(%x: vector<32xi8>) {
  // expected-error @below {{expects sources from -1 to 7, but got 8}}
  %y = readkv.move_bits %x, [8] : vector<32xi8>
  return
}

// -----

func.func @empty_table(%x: vector<32xi8>) {
  // expected-error @below {{expects a table with at least one entry}}
  %y = readkv.lookup %x, [] : vector<32xi8>
  return
}

// -----

func.func @wide_pairs(%x: vector<8xi32>) {
  // expected-error @below {{cannot be both wide and in pairs}}
  %y = readkv.dot wide pairs %x, %x, %x : vector<8xi32>
  return
}

// -----

!i32s = memref<?xi32>
func.func @three_lanes(%words: !i32s, %x: vector<3xi32>) {
  // expected-error @below {{expects a vector whose length is a power of two of at least 4}}
  readkv.atomic_increment %words[%x] : !i32s, vector<3xi32>
  return
}

// -----

!i32s = memref<?xi32>
func.func @xor_of_different_lengths(%words: !i32s, %indices: vector<8xi64>, %bits: vector<4xi32>) {
  // expected-error @below {{all of {indices, bits} have same shape}}
  readkv.atomic_xor %words[%indices], %bits : !i32s, vector<8xi64>, vector<4xi32>
  return
}

// -----

!i16s = memref<?xi16>
!i32s = memref<?xi32>
func.func @too_many_buckets(%keys: vector<8xi32>, %lists: !i16s, %ends: !i32s, %i: i32) {
  // expected-error @below {{expects count from 1 to 8, but got 9}}
  readkv.bucket_append keys(%keys : vector<8xi32>) lists(%lists : !i16s) ends(%ends : !i32s) first(%i)
      {count = 9 : i32}
  return
}
