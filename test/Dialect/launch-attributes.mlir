// RUN: readkv-opt %s | readkv-opt --mlir-print-local-scope | FileCheck %s
// RUN: readkv-opt %s --emit-bytecode | readkv-opt --mlir-print-local-scope | FileCheck %s

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
#schedule = #readkv.schedule<lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 512,
    step_items = 16, key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536>

// CHECK: readkv.launch = #readkv.launch<name = "kernel", signature = (memref<?x?xi8>, i32) -> (),
// CHECK-SAME: argument_names = ["pages", "count"],
// CHECK-SAME: work_items = <0 + 2 * <argument = 0, axis = 1, divisor = 4>>, tokens = <511 + 1>,
// CHECK-SAME: budget_group_size = 2, work_item_bytes = 128, split_bytes = 256,
// CHECK-SAME: schedule = <lanes = 32, {{.*}}>, cache = !readkv.cache<heads = 1,
module attributes {readkv.launch = #readkv.launch<
    name = "kernel", signature = (memref<?x?xi8>, i32) -> (), argument_names = ["pages", "count"],
    work_items = <0 + 2 * <argument = 0, axis = 1, divisor = 4>>, tokens = <511 + 1>, budget_group_size = 2,
    work_item_bytes = 128, split_bytes = 256, schedule = #schedule, cache = !cache>} {

// CHECK-LABEL: @launch_without_a_cache()
// CHECK-SAME: scratch_bytes = 65536>>}
func.func private @launch_without_a_cache() attributes {launch = #readkv.launch<
    name = "kernel", signature = () -> (), argument_names = [], work_items = <0 + 1>, tokens = <0 + 0>,
    budget_group_size = 1, work_item_bytes = 0, split_bytes = 0, schedule = #schedule>}

// CHECK-LABEL: @dimension()
// CHECK-SAME: #readkv.dimension<argument = 3, axis = 2, divisor = 4>
func.func private @dimension() attributes {size = #readkv.dimension<argument = 3, axis = 2, divisor = 4>}

// CHECK-LABEL: @counts()
// CHECK-SAME: [#readkv.count<1 + 2>, #readkv.count<0 + 8 * <argument = 0, axis = 0, divisor = 1>, <argument = 1, axis = 2, divisor = 4>>]
func.func private @counts() attributes {all = [
    #readkv.count<1 + 2>,
    #readkv.count<0 + 8 * <argument = 0, axis = 0, divisor = 1>, <argument = 1, axis = 2, divisor = 4>>]}

// CHECK-LABEL: @phase()
// CHECK-SAME: readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 256>
func.func private @phase() attributes {
    readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 256>}

// CHECK-LABEL: @entry()
// CHECK-SAME: readkv.entry = #readkv.entry<per_split = true, scratch_bytes = 0, stages = 2>
func.func private @entry() attributes {
    readkv.entry = #readkv.entry<per_split = true, scratch_bytes = 0, stages = 2>}

}
