// RUN: readkv-opt %s | readkv-opt --mlir-print-local-scope | FileCheck %s
// RUN: readkv-opt %s --emit-bytecode | readkv-opt --mlir-print-local-scope | FileCheck %s
// RUN: readkv-opt %s | FileCheck %s --check-prefix=ALIAS

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 4>>

// CHECK-LABEL: @cache(
// CHECK-SAME: [[CACHE:!readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 4>>]]
func.func private @cache(!cache)

// CHECK: @codes(!readkv.codes<keys, [[CACHE]]>, !readkv.codes<values, [[CACHE]]>)
// ALIAS: @codes(!keys, !values)
func.func private @codes(!readkv.codes<keys, !cache>, !readkv.codes<values, !cache>)

// CHECK: @prefixes(!readkv.prefixes<!readkv.codes<keys, [[CACHE]]>>)
func.func private @prefixes(!readkv.prefixes<!readkv.codes<keys, !cache>>)

// CHECK-LABEL: @cache_with_layout(
// CHECK-SAME: layout = <page_tokens = 256, value_digit = 2, item_major = true, blocks = 1, swizzle = 4>>
func.func private @cache_with_layout(!readkv.cache<
    heads = 1, key_dim = 512, value_dim = 48, keys = <bits = 1>, values = <bits = 8>,
    layout = <page_tokens = 256, value_digit = 2, item_major = true, blocks = 1, swizzle = 4>>)

// CHECK-LABEL: @enums
// CHECK-SAME: [#readkv.side<keys>, #readkv.side<values>, #readkv.reduction<each>, #readkv.reduction<sum>, #readkv.reduction<max>, #readkv.reduction<norm>]
func.func private @enums() attributes {all = [
    #readkv.side<keys>, #readkv.side<values>, #readkv.reduction<each>, #readkv.reduction<sum>,
    #readkv.reduction<max>, #readkv.reduction<norm>]}

// CHECK-LABEL: @code()
// CHECK-SAME: [#readkv.code<bits = 5>, #readkv.code<bits = 4, kind = uniform>, #readkv.code<bits = 4, kind = lloyd>, #readkv.code<bits = 4>]
func.func private @code() attributes {all = [
    #readkv.code<bits = 5>, #readkv.code<bits = 4, kind = uniform>,
    #readkv.code<bits = 4, kind = lloyd>, #readkv.code<bits = 4, kind = auto>]}

// CHECK-LABEL: @targets
// CHECK-SAME: [#readkv.target<chip = "sm_90">, #readkv.target<chip = "host", cpu = "haswell", features = "+avx2">]
func.func private @targets() attributes {all = [
    #readkv.target<chip = "sm_90">,
    #readkv.target<chip = "host", cpu = "haswell", features = "+avx2">]}

// CHECK-LABEL: @schedule
// CHECK-SAME: #readkv.schedule<lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 256, step_items = 16, key_run = 128, value_run = 64, head_block = 8, scratch_bytes = 65536>
func.func private @schedule() attributes {schedule = #readkv.schedule<
    lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 256, step_items = 16,
    key_run = 128, value_run = 64, head_block = 8, scratch_bytes = 65536>}

// CHECK-LABEL: @schedule_with_its_optional_fields
// CHECK-SAME: scratch_bytes = 65536, lane_elements = 2, fetch_steps = 7, launches = 4, resident_threads = 512, interleave_tokens = 128>
func.func private @schedule_with_its_optional_fields() attributes {schedule = #readkv.schedule<
    lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 256, step_items = 16,
    key_run = 128, value_run = 64, head_block = 8, scratch_bytes = 65536, lane_elements = 2,
    fetch_steps = 7, launches = 4, resident_threads = 512, interleave_tokens = 128>}

// CHECK-LABEL: @readers
// CHECK-SAME: [#readkv.reader<adaptive>, #readkv.reader<restricted>, #readkv.reader<full>]
func.func private @readers() attributes {all = [
    #readkv.reader<adaptive>, #readkv.reader<restricted>, #readkv.reader<full>]}

// CHECK-LABEL: @budgets
// CHECK-SAME: [#readkv.budget<split>, #readkv.budget<head>]
func.func private @budgets() attributes {all = [#readkv.budget<split>, #readkv.budget<head>]}

// CHECK-LABEL: @memory_spaces(
// CHECK-SAME: memref<?xi8, #readkv.space<scratch>>, memref<?xi8, #readkv.space<workspace>>
func.func private @memory_spaces(memref<?xi8, #readkv.space<scratch>>,
                                 memref<?xi8, #readkv.space<workspace>>)
