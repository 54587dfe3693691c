// One decode step for 32 query heads over 8 KV heads of 128.
//   readkv-opt examples/attention.mlir --readkv-pipeline=target=sm_90 --emit=ptx
!cache = !readkv.cache<heads = 8, key_dim = 128, value_dim = 128,
                       keys = <bits = 8>, values = <bits = 8>>
!activations = memref<?x32x?x128xf16>
!means = memref<8x128xf32>
!bases = memref<8x128x128xf32>

func.func @attend(%pages: memref<?x?xi8>, %page_table: memref<?x?xi32>, %lengths: memref<?xi32>,
                  %queries: !activations, %output: !activations,
                  %key_mean: !means, %key_basis: !bases, %value_mean: !means, %value_decoder: !bases,
                  %key_bits: f64, %value_bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %page_table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.attention (%cache : !cache)
      queries(%queries : !activations) output(%output : !activations)
      keys(%key_mean, %key_basis : !means, !bases)
      values(%value_mean, %value_decoder : !means, !bases)
      bits(%key_bits, %value_bits) scale(%scale)
  return
}
