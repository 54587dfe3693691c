// RUN: readkv-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{stored bits must be from 1 to 8, but is 0}}
#bad = #readkv.code<bits = 0>

// -----

// expected-error @below {{stored bits must be from 1 to 8, but is 9}}
#bad = #readkv.code<bits = 9>

// -----

// expected-error @below {{page_tokens must be one of 128, 256, 512, but is 16}}
#bad = #readkv.layout<page_tokens = 16, value_digit = 2, item_major = true, blocks = 1, swizzle = 1>

// -----

// expected-error @below {{value_digit must be one of 1, 2, 4, but is 3}}
#bad = #readkv.layout<page_tokens = 256, value_digit = 3, item_major = true, blocks = 1, swizzle = 1>

// -----

// expected-error @below {{blocks must be one of 1, 2, 4, but is 0}}
#bad = #readkv.layout<page_tokens = 256, value_digit = 2, item_major = true, blocks = 0, swizzle = 1>

// -----

// expected-error @below {{swizzle must be one of 1, 4, 8, but is 0}}
#bad = #readkv.layout<page_tokens = 256, value_digit = 2, item_major = true, blocks = 1, swizzle = 0>

// -----

// expected-error @below {{lanes must be one of}}
#bad = #readkv.schedule<lanes = 2, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{subgroups must be from 1 to}}
#bad = #readkv.schedule<lanes = 8, subgroups = 0, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{split_tokens must be from}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 600, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{tile_tokens must be from 32 to 512}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 1024, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{tile_tokens, 96, must divide split_tokens, 512}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 96, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{step_items must be one of}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 3, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{key_run must be from 8 to}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 60, value_run = 64, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{value_run must be from 8 to}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 0, head_block = 4, scratch_bytes = 65536>

// -----

// expected-error @below {{head_block must be from 1 to}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 0, scratch_bytes = 65536>

// -----

// expected-error @below {{scratch_bytes must be from}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 1>

// -----

// expected-error @below {{lane_elements must be one of 1, 2, 4, but is 3}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, lane_elements = 3>

// -----

// expected-error @below {{fetch_steps must be from 1 to 8, but is 0}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, fetch_steps = 0>

// -----

// expected-error @below {{launches must be from 2 to 16, but is 1}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, launches = 1>

// -----

// expected-error @below {{the number of KV heads must be from 1 to 1024, but is 0}}
!bad = !readkv.cache<heads = 0, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>

// -----

// expected-error @below {{the key dimension must be from 32 to 512 in steps of 16, but is 50}}
!bad = !readkv.cache<heads = 2, key_dim = 50, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>

// -----

// expected-error @below {{the value dimension must be from 32 to 512 in steps of 16, but is 1024}}
!bad = !readkv.cache<heads = 2, key_dim = 64, value_dim = 1024, keys = <bits = 8>, values = <bits = 8>>

// -----

// expected-error @below {{stored bits of the uniform code must be from 2 to 8 in steps of 2, but is 5}}
#bad = #readkv.code<bits = 5, kind = uniform>

// -----

// expected-error @below {{keys and values must have the same kind of code}}
!bad = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8, kind = uniform>, values = <bits = 8, kind = lloyd>>

// -----

// An odd number of bits selects the Lloyd tree.
// expected-error @below {{keys and values must have the same kind of code}}
!bad = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 5>, values = <bits = 8, kind = uniform>>

// -----

// expected-error @below {{resident_threads must be from 32 to 1024 in steps of 32, but is 100}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, resident_threads = 100>

// -----

// expected-error @below {{interleave_tokens must be one of 0, 128, 256, 512, but is 64}}
#bad = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, interleave_tokens = 64>

// -----

// expected-error @below {{interleave_tokens, 256, must divide tile_tokens, 128}}
#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 128, step_items = 4,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, interleave_tokens = 256>
