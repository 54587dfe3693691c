// RUN: readkv-opt %s | readkv-opt | FileCheck %s
// RUN: readkv-opt %s --mlir-print-op-generic | readkv-opt | FileCheck %s

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!queries = memref<?x8x?x64xf16>
!tokens = memref<?x2x?x64xf32>
!means = memref<2x64xf32>
!bases = memref<2x64x64xf32>

// CHECK-LABEL: @cache(
func.func @cache(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // CHECK: readkv.cache %arg0, %arg1, %arg2 : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  // CHECK: readkv.cache %arg0, %arg1, %arg2, %arg2 :
  %with_starts = readkv.cache %pages, %table, %lengths, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32>, memref<?xi32> -> !cache
  return
}

// CHECK-LABEL: @attention(
func.func @attention(%cache: !cache, %q: !queries, %out: !queries, %m: !means, %b: !bases,
                     %bits: f64, %scale: f32, %cap: f32, %window: i32, %sinks: memref<8xf32>,
                     %lse: memref<?x8x?xf32>, %depths: memref<?x?x2x?xi8>) {
  // CHECK: readkv.attention(%arg0 : !cache) queries(%arg1 : {{.*}}) output(%arg2 : {{.*}}) keys(%arg3, %arg4 : {{.*}}) values(%arg3, %arg4 : {{.*}}) bits(%arg5, %arg5) scale(%arg6){{ *$}}
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%out : !queries)
      keys(%m, %b : !means, !bases) values(%m, %b : !means, !bases) bits(%bits, %bits) scale(%scale)
  // CHECK: scale(%arg6) softcap(%arg7) window(%arg8) sinks(%arg9 : {{.*}}) lse(%arg10 : {{.*}}) key_depths(%arg11 : {{.*}}) value_depths(%arg11 : {{.*}})
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%out : !queries)
      keys(%m, %b : !means, !bases) values(%m, %b : !means, !bases) bits(%bits, %bits) scale(%scale)
      softcap(%cap) window(%window) sinks(%sinks : memref<8xf32>) lse(%lse : memref<?x8x?xf32>)
      key_depths(%depths : memref<?x?x2x?xi8>) value_depths(%depths : memref<?x?x2x?xi8>)
  return
}

// CHECK-LABEL: @attention_options(
func.func @attention_options(%cache: !cache, %q: !queries, %m: !means, %b: !bases, %bits: f64,
                             %scale: f32, %flag: i32, %slopes: memref<8xf32>, %starts: memref<?xi32>,
                             %mask: memref<?x8x?x?xi8>, %read: memref<?x?x2x2xf32>) {
  // CHECK: reader <restricted> pooled non_causal(%arg6) alibi(%arg7 : {{.*}}) query_starts(%arg8 : {{.*}}) bits_read(%arg10 :
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%q : !queries)
      keys(%m, %b : !means, !bases) values(%m, %b : !means, !bases) bits(%bits, %bits) scale(%scale)
      bits_read(%read : memref<?x?x2x2xf32>) query_starts(%starts : memref<?xi32>)
      alibi(%slopes : memref<8xf32>) non_causal(%flag) pooled reader <restricted>
  // CHECK: scale(%arg5) budget <head>{{ *$}}
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%q : !queries)
      keys(%m, %b : !means, !bases) values(%m, %b : !means, !bases) bits(%bits, %bits) scale(%scale)
      budget <head>
  // CHECK: reader <full> query_block 4 mask(%arg9 :
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%q : !queries)
      keys(%m, %b : !means, !bases) values(%m, %b : !means, !bases) bits(%bits, %bits) scale(%scale)
      reader <full> query_block 4 mask(%mask : memref<?x8x?x?xi8>)
  return
}

// CHECK-LABEL: @merge_attention(
func.func @merge_attention(%a: !queries, %b: !queries, %lse: memref<?x8x?xf32>) {
  // CHECK: readkv.merge_attention %arg0, %arg2, %arg1, %arg2, %arg0, %arg2 :
  readkv.merge_attention %a, %lse, %b, %lse, %a, %lse
      : !queries, memref<?x8x?xf32>, !queries, memref<?x8x?xf32>, !queries, memref<?x8x?xf32>
  return
}

// CHECK-LABEL: @transfers(
func.func @transfers(%cache: !cache, %k: !tokens, %v: !tokens, %m: !means, %b: !bases, %n: i32) {
  // CHECK: readkv.append(%arg0 : !cache) keys(%arg1, %arg3, %arg4 : {{.*}}) values(%arg2, %arg3, %arg4 : {{.*}}) token_scales(%arg5)
  readkv.append (%cache : !cache) keys(%k, %m, %b : !tokens, !means, !bases)
      values(%v, %m, %b : !tokens, !means, !bases) token_scales(%n)
  // CHECK: readkv.dequantize(%arg0 : !cache) keys(%arg1, %arg3, %arg4 : {{.*}}) values(%arg2, %arg3, %arg4 : {{.*}}) bits(%arg5)
  readkv.dequantize (%cache : !cache) keys(%k, %m, %b : !tokens, !means, !bases)
      values(%v, %m, %b : !tokens, !means, !bases) bits(%n)
  return
}

// CHECK-LABEL: @append_options(
func.func @append_options(%cache: !cache, %x: !tokens, %m: !means, %b: !bases, %flag: i32,
                          %counts: memref<?xi32>, %slots: memref<?x?xi64>, %table: memref<?x?x?xf32>) {
  // CHECK: token_scales(%arg4) counts(%arg5 : memref<?xi32>)
  readkv.append (%cache : !cache) keys(%x, %m, %b : !tokens, !means, !bases)
      values(%x, %m, %b : !tokens, !means, !bases) token_scales(%flag) counts(%counts : memref<?xi32>)
  // CHECK: token_scales(%arg4) slots(%arg6 : memref<?x?xi64>) rope(%arg7, %arg7, %arg4 :
  readkv.append (%cache : !cache) keys(%x, %m, %b : !tokens, !means, !bases)
      values(%x, %m, %b : !tokens, !means, !bases) token_scales(%flag) slots(%slots : memref<?x?xi64>)
      rope(%table, %table, %flag : memref<?x?x?xf32>, memref<?x?x?xf32>)
  return
}
