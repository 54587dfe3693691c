// DEFINE: %{expand} = readkv-opt --readkv-select-schedule --readkv-tile-tokens --readkv-fuse-splits \
// DEFINE:   | readkv-opt --readkv-expand-digit-dots
// RUN: cat %s | %{expand} | FileCheck %s --implicit-check-not='readkv.{{prefix_|list_digits|pack_digit|multiply_digits}}'

// DEFINE: %{lloyd-layout} = page_tokens = 256, value_digit = 4, item_major = true, blocks = 1, swizzle = 1
// The pass leaves the Lloyd tree to --readkv-expand-prefix-dot.
// RUN: sed 's/bits = 8/&, kind = lloyd/g; s/layout = <.*>>/layout = <%{lloyd-layout}>>/' %s \
// RUN:   | %{expand} | FileCheck %s --check-prefix=UNCHANGED
// UNCHANGED-COUNT-2: readkv.prefix_dot

// Each level but the first has a list, and a refined page adds its product to the dots.
// RUN: sed s/host/sm_90/ %S/Inputs/pages.mlir | readkv-opt --readkv-select-schedule \
// RUN:   | readkv-opt --readkv-expand-digit-dots | FileCheck %s --check-prefix=REFINE --implicit-check-not=readkv.refine
// REFINE: readkv.list_digits {{.*}}refines}
// REFINE: readkv.pack_digit_weights
// REFINE: readkv.splits
// REFINE: scf.if
// REFINE: readkv.multiply_digits {{.*}}{accumulates,

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// All splits share the list of key digits and its packed weights.
// CHECK: readkv.list_digits entries(%[[KEY_LIST:[^ ]*]] {{.*}} {codes = !keys}
// CHECK: readkv.pack_digit_weights entries(%[[KEY_LIST]] {{.*}} packed(%[[PACKED:[^ ]*]] {{.*}} {codes = !keys, heads = 4 : i32
// CHECK: readkv.splits
// CHECK: readkv.multiply_digits {{.*}} entries(%[[KEY_LIST]] {{.*}} weights(%[[PACKED]] {{.*}} totals({{[^ ]+}} : memref<?xf32>) {{.*}} {codes = !keys,

// Each split lists its own value digits, and sums their products as integers.
// CHECK: readkv.list_digits entries(%[[VALUE_LIST:[^ ]*]] {{.*}} {codes = !values}
// CHECK: readkv.multiply_digits {{.*}} entries(%[[VALUE_LIST]] {{.*}} weights({{[^ ]+}} : memref<?xi16>) {{.*}} totals({{[^ ]+}} : memref<?xi32>) {{.*}} {codes = !values,
// CHECK: arith.sitofp
// CHECK: readkv.merge <sum>
func.func @only_the_list_of_keys_precedes_the_splits(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %n: index,
    %q: tensor<4x64xf32>, %by_channel: tensor<1x64xi8>, %by_token: memref<?xi8>,
    %out: memref<4x64xf32>) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %keys = readkv.codes %cache[%i, %i] : !keys
    %k = readkv.prefix_read %keys, %by_channel : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!keys>
    %dots = readkv.prefix_dot %q, %k : (tensor<4x64xf32>, !readkv.prefixes<!keys>) -> tensor<4x?xf32>
    %values = readkv.codes %cache[%i, %i] : !values
    %depths = readkv.load %by_token[%i] along [-1, 0] : memref<?xi8> -> tensor<1x?xi8>
    %v = readkv.prefix_read %values, %depths : (!values, tensor<1x?xi8>) -> !readkv.prefixes<!values>
    %mixed = readkv.prefix_dot %dots, %v : (tensor<4x?xf32>, !readkv.prefixes<!values>) -> tensor<4x64xf32>
    readkv.store %mixed, %out[%i, %i] along [0, 1] : tensor<4x64xf32>, memref<4x64xf32>
  }
  return
}

}
