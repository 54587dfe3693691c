// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-lower-gpu-primitives

#schedule = #readkv.schedule<lanes = 32, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 16,
    key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>,
    tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0, schedule = #schedule>
module attributes {readkv.target = #readkv.target<chip = "sm_90">, readkv.launch = #launch} {
  func.func @warp_wide_vector(%x: vector<32xf32>) {
    // expected-error @below {{is warp-wide: run --readkv-distribute-to-warps first}}
    %y = math.exp2 %x : vector<32xf32>
    return
  }
}
