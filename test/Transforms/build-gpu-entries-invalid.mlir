// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-build-gpu-entries

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  // expected-error @below {{must have the type}}
  func.func private @phase_without_a_context()
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 0>}
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = (index) -> (), argument_names = ["n"], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
// expected-error @below {{the launch signature has the unsupported type 'index'}}
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func private @kernel(index)
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
// expected-error @below {{the module has no phases: run --readkv-outline-phases first}}
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func private @kernel()
}
