// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-distribute-to-warps

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func @thread_index_outside_per_lane() {
    // expected-error @below {{is per-thread, so it must be inside readkv.per_lane}}
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    return
  }
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func @per_thread_vector_outside_per_lane(%i: i32) {
    // expected-error @below {{is outside readkv.per_lane, so its vectors must have a multiple of 32 elements}}
    %pair = vector.broadcast %i : i32 to vector<2xi32>
    return
  }
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func @extract_from_another_lane(%x: vector<32xi32>) {
    // expected-error @below {{cannot be distributed over the threads of a warp}}
    %y = vector.extract %x[3] : i32 from vector<32xi32>
    return
  }
}

// -----

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  %i = arith.constant 1 : i32
  // expected-error @below {{must be inside func.func}}
  readkv.subgroup_for %i {
  ^bb0(%job: i32):
  }
}

// -----

#schedule = #readkv.schedule<lanes = 4, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
// expected-error @below {{but got 'host'}}
module attributes {readkv.target = #readkv.target<chip = "host">, readkv.launch = #launch} {
  func.func private @cpu_target()
}
