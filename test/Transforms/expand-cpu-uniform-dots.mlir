// DEFINE: %{passes} = --readkv-specialize-layout --readkv-select-schedule --readkv-tile-tokens \
// DEFINE:   --readkv-fuse-splits | readkv-opt --readkv-expand-cpu-uniform-dots

// Only the stored depth takes 16 bits. Each other depth has separate runs,
// unless the product is balanced.
// RUN: readkv-opt %S/Inputs/key-dots.mlir --readkv-set-target=cpu=haswell %{passes} \
// RUN:   | FileCheck %s --check-prefix=SEPARATE
// SEPARATE: readkv.multiply_run packed({{[^ ]+}} : memref<?xi8>){{.*}}depths = array<i32: 2>
// SEPARATE: readkv.multiply_run packed({{[^ ]+}} : memref<?xi8>){{.*}}depths = array<i32: 4>
// SEPARATE: readkv.multiply_run packed({{[^ ]+}} : memref<?xi8>){{.*}}depths = array<i32: 6>
// RUN: sed 's/%%q, %%k/& {balanced}/' %S/Inputs/key-dots.mlir \
// RUN:   | readkv-opt --readkv-set-target=cpu=haswell %{passes} \
// RUN:   | FileCheck %s --check-prefix=UNIFORM --implicit-check-not=readkv.prefix_
// UNIFORM: readkv.list_by_depth {{.*}}refinement_bits = 2
// UNIFORM: readkv.pack_run {{.*}}bias = 128 : i32, range = 128 : i32
// UNIFORM: readkv.pack_run {{.*}}range = 32 : i32{{.*}}varies_range
// UNIFORM: readkv.stream {{.*}}codes = !keys
// UNIFORM: readkv.multiply_run packed({{[^ ]+}} : memref<?xi8>){{.*}}depths = array<i32: 6, 4, 2>
// UNIFORM: readkv.multiply_run packed({{[^ ]+}} : memref<?xi16>){{.*}}depths = array<i32: 8>

// The levels' lists are made in one loop before the splits, and a refined page selects one.
// RUN: readkv-opt %S/Inputs/pages.mlir --readkv-select-schedule | readkv-opt --readkv-expand-cpu-uniform-dots \
// RUN:   | FileCheck %s --check-prefix=REFINE --implicit-check-not=readkv.refine
// REFINE: scf.for
// REFINE: readkv.list_by_depth
// REFINE: readkv.splits
// REFINE: scf.while
// REFINE: memref.view
// REFINE-COUNT-2: readkv.multiply_run
