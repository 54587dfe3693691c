// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-select-schedule

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @cpu_schedule_on_a_gpu(%n: index) {
    // expected-error @below {{needs lanes = 32 and step_items = 16 on this target}}
    readkv.rows (%n) max_tokens %n schedule <
        lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4,
        key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536> {
    ^bb0(%work_item: i32):
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @head_block_below_4(%n: index) {
    // expected-error @below {{needs head_block in steps of 4 on a GPU}}
    readkv.rows (%n) max_tokens %n schedule <
        lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
        key_run = 64, value_run = 64, head_block = 3, scratch_bytes = 65536> {
    ^bb0(%work_item: i32):
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "host", features = "+avx2">} {
  func.func @two_subgroups_on_a_cpu(%n: index) {
    // expected-error @below {{subgroups = 1 on a CPU}}
    readkv.rows (%n) max_tokens %n schedule <
        lanes = 8, subgroups = 2, split_tokens = 512, tile_tokens = 512, step_items = 4,
        key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536> {
    ^bb0(%work_item: i32):
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "host", features = "+avx2">} {
  func.func @several_tiles_per_split(%n: index) {
    // expected-error @below {{and tile_tokens = 512}}
    readkv.rows (%n) max_tokens %n schedule <
        lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 256, step_items = 4,
        key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536> {
    ^bb0(%work_item: i32):
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!prefixes = !readkv.prefixes<!readkv.codes<keys, !cache>>
module attributes {readkv.target = #readkv.target<chip = "host", features = "+avx2">} {
  func.func @prefix_dot_with_decode(%n: index, %q: tensor<4x64xf32>, %prefixes: !prefixes) {
    // expected-error @below {{cannot contain both a prefix_dot and a write or decode}}
    readkv.rows (%n) max_tokens %n {
    ^bb0(%work_item: i32):
      readkv.span %work_item to %work_item
      %dots = readkv.prefix_dot %q, %prefixes : (tensor<4x64xf32>, !prefixes) -> tensor<4x?xf32>
      %centroids = readkv.decode %prefixes : (!prefixes) -> tensor<?x64xf32>
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @interleaved_without_splits(%n: index) {
    // expected-error @below {{can be interleaved only with a readkv.splits, and without floating, write or decode}}
    readkv.rows (%n) max_tokens %n interleaved {
    ^bb0(%work_item: i32):
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @interleaved_and_floating(%n: index) {
    // expected-error @below {{can be interleaved only with a readkv.splits, and without floating, write or decode}}
    readkv.rows (%n) max_tokens %n floating interleaved {
    ^bb0(%work_item: i32):
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        readkv.yield
      }
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @interleaved_rows_with_a_contiguous_schedule(%n: index) {
    // expected-error @below {{needs interleave_tokens = 256}}
    readkv.rows (%n) max_tokens %n interleaved schedule <
        lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
        key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536> {
    ^bb0(%work_item: i32):
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        readkv.yield
      }
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @contiguous_rows_with_an_interleaved_schedule(%n: index) {
    // expected-error @below {{needs interleave_tokens = 0}}
    readkv.rows (%n) max_tokens %n schedule <
        lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
        key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, interleave_tokens = 256> {
    ^bb0(%work_item: i32):
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @split_shorter_than_a_page(%n: index) {
    // expected-error @below {{needs split_tokens in steps of 256}}
    readkv.rows (%n) max_tokens %n schedule <
        lanes = 32, subgroups = 1, split_tokens = 32, tile_tokens = 32, step_items = 16,
        key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536> {
    ^bb0(%work_item: i32):
    }
    return
  }
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 131072>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @too_much_shared_memory(%n: index) {
    // expected-error @below {{needs scratch_bytes of at most 101376 on a GPU, but got 131072}}
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.span %i to %i
    }
    return
  }
}
