// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-verify-lowered-to-splits

!f32s = memref<?xf32>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @legal(%n: index, %array: !f32s) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.span %i to %i
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        %x = readkv.load %array[%i] along [-1, 0] : !f32s -> tensor<1x?xf32>
        readkv.store %x, %array[%i] along [-1, 0] : tensor<1x?xf32>, !f32s
        readkv.yield
      }
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @cache_query(%cache: !cache) {
    // expected-error @below {{is illegal after lowering to splits}}
    %tokens = readkv.page_tokens %cache : !cache
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  // expected-error @below {{must not be nested in the kernel's module}}
  module {
  }
}

// -----

// expected-error @below {{target must be one of host, sm_80, sm_86, sm_89, sm_90, sm_100, sm_120, but is 'sm_75'}}
module attributes {readkv.target = #readkv.target<chip = "sm_75">} {
  func.func private @unknown_chip()
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @op_outside_rows() {
    // expected-error @below {{must be inside readkv.rows}}
    %count = readkv.split_count
    return
  }
}

// -----

!f32s = memref<?xf32>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @tokens_outside_splits(%n: index, %array: !f32s) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.span %i to %i
      // expected-error @below {{is outside readkv.splits: run --readkv-tile-tokens first}}
      %x = readkv.load %array[%i] along [-1, 0] : !f32s -> tensor<1x?xf32>
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
!prefixes = !readkv.prefixes<!keys>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @no_layout(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %n: index) {
    %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      %keys = readkv.codes %cache[%i, %i] : !keys
      // expected-error @below {{has no page layout: run --readkv-specialize-layout first}}
      %prefixes = readkv.prefix_read %keys : (!keys) -> !prefixes
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8, kind = lloyd>, values = <bits = 8, kind = lloyd>,
    layout = <page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
#schedule = #readkv.schedule<lanes = 4, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "host">} {
  func.func @gpu_layout_on_a_cpu(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %n: index) {
    %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      // expected-error @below {{but this target needs}}
      %keys = readkv.codes %cache[%i, %i] : !keys
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!prefixes = !readkv.prefixes<!keys>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @codes_from_an_argument(%n: index, %keys: !keys) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      // expected-error @below {{expects codes defined by readkv.codes or readkv.slots}}
      %prefixes = readkv.prefix_read %keys : (!keys) -> !prefixes
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!prefixes = !readkv.prefixes<!keys>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @prefixes_from_an_argument(%n: index, %weights: tensor<4x64xf32>, %prefixes: !prefixes) {
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      readkv.span %i to %i
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        // expected-error @below {{expects prefixes defined by readkv.prefix_read}}
        %dots = readkv.prefix_dot %weights, %prefixes : (tensor<4x64xf32>, !prefixes) -> tensor<4x?xf32>
        readkv.yield
      }
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!prefixes = !readkv.prefixes<!keys>
#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @product_without_a_span(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
      %n: index, %weights: tensor<4x64xf32>) {
    %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
    readkv.rows (%n) max_tokens %n schedule #schedule {
    ^bb0(%i: i32):
      %keys = readkv.codes %cache[%i, %i] : !keys
      %prefixes = readkv.prefix_read %keys : (!keys) -> !prefixes
      readkv.splits {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        // expected-error @below {{must be in a readkv.rows that has a readkv.span}}
        %dots = readkv.prefix_dot %weights, %prefixes : (tensor<4x64xf32>, !prefixes) -> tensor<4x?xf32>
        readkv.yield
      }
    }
    return
  }
}
