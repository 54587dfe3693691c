// RUN: readkv-opt %s --split-input-file --verify-diagnostics

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!pages = memref<?x?xi8, strided<[?, 2]>>
func.func @strided_page_bytes(%pages: !pages, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // expected-error @below {{expects the bytes of a page to be contiguous}}
  %cache = readkv.cache %pages, %table, %lengths : !pages, memref<?x?xi32>, memref<?xi32> -> !cache
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x7x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @uneven_groups(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b, %bits: f64,
    %scale: f32) {
  // expected-error @below {{expects 1 to 64 query heads for each of the 2 KV heads}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x32xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @queries_of_another_dimension(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b,
    %bits: f64, %scale: f32) {
  // expected-error @below {{expects queries of shape *x8x*x64}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x4x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @output_for_other_heads(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b, %bits: f64,
    %scale: f32) {
  // expected-error @below {{expects an output of shape *x8x*x64}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<1x64xf32>
!b = memref<2x64x64xf32>
func.func @key_mean_for_other_heads(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b,
    %bits: f64, %scale: f32) {
  // expected-error @below {{expects a key mean of shape 2x64}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x32xf32>
func.func @key_basis_not_square(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b, %bits: f64,
    %scale: f32) {
  // expected-error @below {{expects key matrices of shape 2x64x64}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32, strided<[4096, 1, 64]>>
func.func @transposed_key_basis(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b, %bits: f64,
    %scale: f32) {
  // expected-error @below {{expects dense key matrices}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!k = memref<?x3x?x64xf32>
!v = memref<?x2x?x64xf32>
!vm = memref<2x64xf32>
!vb = memref<2x64x64xf32>
func.func @keys_for_other_heads(%cache: !cache, %k: !k, %v: !v, %km: memref<2x64xf32>,
    %kb: memref<2x64x64xf32>, %vm: !vm, %vb: !vb, %n: i32) {
  // expected-error @below {{expects keys of shape *x2x*x64}}
  readkv.append (%cache : !cache) keys(%k, %km, %kb : !k, memref<2x64xf32>, memref<2x64x64xf32>)
      values(%v, %vm, %vb : !v, !vm, !vb) token_scales(%n)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!k = memref<?x2x?x64xf32>
!v = memref<?x2x?x32xf32>
!vm = memref<2x64xf32>
!vb = memref<2x64x64xf32>
func.func @values_of_another_dimension(%cache: !cache, %k: !k, %v: !v, %km: memref<2x64xf32>,
    %kb: memref<2x64x64xf32>, %vm: !vm, %vb: !vb, %n: i32) {
  // expected-error @below {{expects values of shape *x2x*x64}}
  readkv.dequantize (%cache : !cache) keys(%k, %km, %kb : !k, memref<2x64xf32>, memref<2x64x64xf32>)
      values(%v, %vm, %vb : !v, !vm, !vb) bits(%n)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!k = memref<?x2x?x64xf32>
!v = memref<?x2x?x64xf32>
!vm = memref<2x32xf32>
!vb = memref<2x64x64xf32>
func.func @short_value_mean(%cache: !cache, %k: !k, %v: !v, %km: memref<2x64xf32>,
    %kb: memref<2x64x64xf32>, %vm: !vm, %vb: !vb, %n: i32) {
  // expected-error @below {{expects a value mean of shape 2x64}}
  readkv.append (%cache : !cache) keys(%k, %km, %kb : !k, memref<2x64xf32>, memref<2x64x64xf32>)
      values(%v, %vm, %vb : !v, !vm, !vb) token_scales(%n)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!k = memref<?x2x?x64xf32>
!v = memref<?x2x?x64xf32>
!vm = memref<2x64xf32>
!vb = memref<1x64x64xf32>
func.func @value_matrices_for_other_heads(%cache: !cache, %k: !k, %v: !v, %km: memref<2x64xf32>,
    %kb: memref<2x64x64xf32>, %vm: !vm, %vb: !vb, %n: i32) {
  // expected-error @below {{expects value matrices of shape 2x64x64}}
  readkv.dequantize (%cache : !cache) keys(%k, %km, %kb : !k, memref<2x64xf32>, memref<2x64x64xf32>)
      values(%v, %vm, %vb : !v, !vm, !vb) bits(%n)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @restricted_reader_under_a_mask(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b,
    %bits: f64, %scale: f32, %mask: memref<?x8x?x?xi8>) {
  // expected-error @below {{does not support the restricted reader under a mask}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
      reader <restricted> mask(%mask : memref<?x8x?x?xi8>)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @pooled_full_reader(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b, %bits: f64,
    %scale: f32) {
  // expected-error @below {{and the full reader has none}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
      reader <full> pooled
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @adaptive_reader_in_blocks(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b,
    %bits: f64, %scale: f32) {
  // expected-error @below {{expects a query_block from 1 to 1 with the adaptive reader and groups of 4, but got 2}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
      query_block 2
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!out = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @packed_queries_in_blocks(%cache: !cache, %q: !q, %out: !out, %m: !m, %b: !b,
    %bits: f64, %scale: f32, %starts: memref<?xi32>) {
  // expected-error @below {{does not support query_starts with query_block > 1}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%out : !out)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
      reader <full> query_block 2 query_starts(%starts : memref<?xi32>)
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!k = memref<?x2x?x64xf32>
!v = memref<?x2x?x64xf32>
!vm = memref<2x64xf32>
!vb = memref<2x64x64xf32>
func.func @counts_and_slots(%cache: !cache, %k: !k, %v: !v, %km: memref<2x64xf32>,
    %kb: memref<2x64x64xf32>, %vm: !vm, %vb: !vb, %n: i32, %counts: memref<?xi32>,
    %slots: memref<?x?xi64>) {
  // expected-error @below {{takes counts or slots, not both}}
  readkv.append (%cache : !cache) keys(%k, %km, %kb : !k, memref<2x64xf32>, memref<2x64x64xf32>)
      values(%v, %vm, %vb : !v, !vm, !vb) token_scales(%n)
      counts(%counts : memref<?xi32>) slots(%slots : memref<?x?xi64>)
  return
}

// -----

// Only the generic form can leave out a part of `rope`.
!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!x = memref<?x2x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @cosines_without_sines(%cache: !cache, %x: !x, %m: !m, %b: !b, %n: i32) {
  // expected-error @below {{expects all of cos, sin and interleaved, or none}}
  "readkv.append"(%cache, %x, %x, %m, %b, %m, %b, %n, %b)
      <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 1, 0, 0>}>
      : (!cache, !x, !x, !m, !b, !m, !b, i32, !b) -> ()
  return
}

// -----

!a = memref<?x?x?x?xf32>
!b = memref<?x?x?x?xf32>
!out = memref<?x?x?x?xf32>
!lse = memref<?x?x?xf32>
func.func @merge_of_any_dimension(%a: !a, %b: !b, %out: !out, %lse: !lse) {
  // expected-error @below {{expects a static last dimension}}
  readkv.merge_attention %a, %lse, %b, %lse, %out, %lse : !a, !lse, !b, !lse, !out, !lse
  return
}

// -----

!a = memref<?x?x?x32xf32>
!b = memref<?x?x?x64xf32>
!out = memref<?x?x?x64xf32>
!lse = memref<?x?x?xf32>
func.func @short_first_part(%a: !a, %b: !b, %out: !out, %lse: !lse) {
  // expected-error @below {{expects a first part of shape *x*x*x64}}
  readkv.merge_attention %a, %lse, %b, %lse, %out, %lse : !a, !lse, !b, !lse, !out, !lse
  return
}

// -----

!a = memref<?x?x?x64xf32>
!b = memref<?x?x?x32xf32>
!out = memref<?x?x?x64xf32>
!lse = memref<?x?x?xf32>
func.func @short_second_part(%a: !a, %b: !b, %out: !out, %lse: !lse) {
  // expected-error @below {{expects a second part of shape *x*x*x64}}
  readkv.merge_attention %a, %lse, %b, %lse, %out, %lse : !a, !lse, !b, !lse, !out, !lse
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!q = memref<?x8x?x64xf32>
!m = memref<2x64xf32>
!b = memref<2x64x64xf32>
func.func @recent_tokens_with_the_full_reader(%cache: !cache, %q: !q, %m: !m, %b: !b,
    %bits: f64, %scale: f32, %recent: i32) {
  // expected-error @below {{takes recent tokens only with the adaptive reader}}
  readkv.attention (%cache : !cache) queries(%q : !q) output(%q : !q)
      keys(%m, %b : !m, !b) values(%m, %b : !m, !b) bits(%bits, %bits) scale(%scale)
      reader <full> recent(%recent)
  return
}
