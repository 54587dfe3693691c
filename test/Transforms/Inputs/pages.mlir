// The ops on a few tokens and on a split's pages, for the passes that lower them.
!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!pages = tensor<1x32xi32>

module attributes {readkv.target = #readkv.target<chip = "host">} {

func.func @kernel(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %n: index,
                  %weights: tensor<4x64xf32>, %depths: tensor<3x64xi8>, %in: memref<4x?xf32>,
                  %report: memref<?x?x64xi8>) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.rows (%n) max_tokens %n interleaved {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %keys = readkv.codes %cache[%i, %i] : !keys
    %prefixes = readkv.prefix_read %keys : (!keys) -> !readkv.prefixes<!keys>
    %anchor_dots, %scales = readkv.token_dot %weights, %prefixes, %i
        : (tensor<4x64xf32>, !readkv.prefixes<!keys>, i32) -> (tensor<4x16xf32>, tensor<1x16xf32>)
    %stack = readkv.splits -> tensor<?x4x32xf32> {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %levels, %ends = readkv.page_bounds : () -> (!pages, !pages)
      readkv.store_by_page %depths[%levels], %report[%i] : tensor<3x64xi8>, !pages, memref<?x?x64xi8>
      %dots = readkv.load %in[%i, %i] along [0, 1] : memref<4x?xf32> -> tensor<4x?xf32>
      %refined = readkv.refine %dots, %weights, %keys, %depths, %levels
          : (tensor<4x?xf32>, tensor<4x64xf32>, !keys, tensor<3x64xi8>, !pages) -> tensor<4x?xf32>
      %sums = readkv.map [page_sum] (%refined) : (tensor<4x?xf32>) -> tensor<4x32xf32> {
      ^bb0(%element: f32, %row: i32, %column: i32):
        readkv.yield %element : f32
      }
      readkv.yield %sums : tensor<4x32xf32>
    }
  }
  return
}

}
