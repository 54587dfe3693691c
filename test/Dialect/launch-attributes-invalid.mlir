// RUN: readkv-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{divisor must be positive, but is 0}}
#bad = #readkv.dimension<argument = 0, axis = 0, divisor = 0>

// -----

// expected-error @below {{factor and offset must not be negative, but are -2 and 1}}
#bad = #readkv.count<1 + -2>

// -----

// expected-error @below {{factor and offset must not be negative, but are 2 and -1}}
#bad = #readkv.count<-1 + 2>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{argument_names must have a string for each of the 2 arguments, but is ["array"]}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array"], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{argument_names must have a string for each of the 2 arguments, but is ["array", 1]}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", 1], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{<argument = 2, axis = 0, divisor = 1> is not a dimension of an argument}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1 * <argument = 2, axis = 0, divisor = 1>>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{<argument = 1, axis = 0, divisor = 1> is not a dimension of an argument}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1 * <argument = 1, axis = 0, divisor = 1>>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{<argument = 0, axis = 1, divisor = 1> is not a dimension of an argument}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1>, tokens = <0 + 1 * <argument = 0, axis = 1, divisor = 1>>, budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{budget_group_size must be from 1 to 128, but is 0}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 0, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{budget_group_size must be from 1 to 128, but is 129}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 129, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{cache must be a cache type with a layout, but is 'i32'}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule, cache = i32>

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{cache must be a cache type with a layout}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule, cache = !cache>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{work_item_bytes must be a non-negative multiple of 128, but is 100}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 100, split_bytes = 0, schedule = #schedule>

// -----

#schedule = #readkv.schedule<lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
// expected-error @below {{split_bytes must be a non-negative multiple of 128, but is -128}}
#bad = #readkv.launch<name = "kernel", signature = (memref<?xi8>, i32) -> (), argument_names = ["array", "count"], work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 0, split_bytes = -128, schedule = #schedule>

// -----

// expected-error @below {{scratch_bytes must be a non-negative multiple of 128, but is 1}}
#bad = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 1>

// -----

// expected-error @below {{scratch_bytes must be a non-negative multiple of 128, but is 1}}
#bad = #readkv.entry<per_split = false, scratch_bytes = 1, stages = 1>

// -----

// expected-error @below {{stages must be 1, or more for a per_split entry, but is 0}}
#bad = #readkv.entry<per_split = true, scratch_bytes = 0, stages = 0>

// -----

// expected-error @below {{stages must be 1, or more for a per_split entry, but is 2}}
#bad = #readkv.entry<per_split = false, scratch_bytes = 0, stages = 2>

// -----

// expected-error @below {{to be a #readkv.target, but got "sm_90"}}
module attributes {readkv.target = "sm_90"} {}

// -----

// expected-error @below {{to be a #readkv.launch, but got {}}
module attributes {readkv.launch = {threads = 128}} {}

// -----

// expected-error @below {{to be a #readkv.phase, but got unit}}
func.func private @untyped_phase() attributes {readkv.phase}

// -----

// expected-error @below {{to be a #readkv.entry, but got unit}}
func.func private @untyped_entry() attributes {readkv.entry}
