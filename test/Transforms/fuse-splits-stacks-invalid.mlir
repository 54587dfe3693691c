// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-fuse-splits

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @merge_inside_splits(%n: index, %x: tensor<1x8xf32>) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      %stack = readkv.splits -> tensor<?x1x8xf32> {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        readkv.yield %x : tensor<1x8xf32>
      }
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        // expected-error @below {{uses a result of readkv.splits inside another}}
        %sum = readkv.merge <sum> %stack : tensor<?x1x8xf32> -> tensor<1x8xf32>
        readkv.yield
      }
    }
    return
  }
}
