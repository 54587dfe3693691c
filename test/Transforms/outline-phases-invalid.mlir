// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-outline-phases

!i32s = memref<?xi32>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func @slice_of_an_argument(%n: index, %words: !i32s) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.phase per_split {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        // expected-error @below {{expects a buffer defined by readkv.buffer}}
        %slice = readkv.split_slice %words : !i32s -> !i32s
      }
    }
    return
  }
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func @remaining_splits(%n: index) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.phase {
      ^bb0:
      }
      // expected-error @below {{must have become a phase: run --readkv-form-phases first}}
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        readkv.yield
      }
    }
    return
  }
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  // expected-error @below {{must be a top-level function with one block and one readkv.rows}}
  func.func @two_rows(%n: index) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.phase {
      ^bb0:
      }
    }
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.phase {
      ^bb0:
      }
    }
    return
  }
}
