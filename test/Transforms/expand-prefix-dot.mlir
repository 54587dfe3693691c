// DEFINE: %{lloyd} = sed 's/bits = 8/&, kind = lloyd/g' %S/Inputs/key-dots.mlir
// DEFINE: %{tile} = --readkv-specialize-layout --readkv-select-schedule --readkv-tile-tokens \
// DEFINE:   --readkv-fuse-splits
// DEFINE: %{passes} = %{tile} | readkv-opt --readkv-expand-prefix-dot
// RUN: %{lloyd} | readkv-opt --readkv-set-target=target=sm_90 %{passes} \
// RUN:   | FileCheck %s -DWIDE=f16 --implicit-check-not=readkv.prefix_
// RUN: %{lloyd} | readkv-opt --readkv-set-target=cpu=haswell %{passes} \
// RUN:   | FileCheck %s -DWIDE=i16 --implicit-check-not=readkv.prefix_
// RUN: sed 's/bits = 8/bits = 4, kind = lloyd/g' %S/Inputs/key-dots.mlir \
// RUN:   | readkv-opt --readkv-set-target=cpu=haswell %{passes} | FileCheck %s --check-prefix=FOUR
// RUN: %{lloyd} | sed 's/%%k : (\(.*\))/%%k, %%end : (\1, i32)/' \
// RUN:   | readkv-opt --readkv-set-target=cpu=haswell %{passes} | FileCheck %s --check-prefix=LATEST

// Depths up to 5 take 8-bit weights, and deeper ones 16-bit.
// CHECK: readkv.list_by_depth
// CHECK-COUNT-2: readkv.pack_run
// CHECK: readkv.stream {{.*}}codes = !keys
// CHECK: readkv.multiply_run packed({{[^ ]+}} : memref<?x[[WIDE]]>){{.*}}depths = array<i32: 8, 7, 6>
// CHECK: readkv.multiply_run packed({{[^ ]+}} : memref<?xi8>){{.*}}depths = array<i32: 5, 4, 3, 2, 1>

// The full stored depth takes 16 bits, however shallow it is.
// FOUR: readkv.multiply_run packed({{[^ ]+}} : memref<?xi16>){{.*}}depths = array<i32: 4>
// FOUR: readkv.multiply_run packed({{[^ ]+}} : memref<?xi8>){{.*}}depths = array<i32: 3, 2, 1>

// The latest keys are dequantized to float32 after the runs, whose products they replace.
// LATEST: readkv.multiply_run
// LATEST: memref.get_global @{{.*}}centroids{{.*}} : memref<{{[0-9]+}}xf32>
// LATEST: math.fma

// RUN: readkv-opt %S/Inputs/key-dots.mlir --readkv-set-target=target=sm_90 %{tile} \
// RUN:   | not readkv-opt --readkv-expand-prefix-dot 2>&1 | FileCheck %s --check-prefix=DIGITS
// DIGITS: error: {{.*}} has the uniform code: run the target's pass for it first
