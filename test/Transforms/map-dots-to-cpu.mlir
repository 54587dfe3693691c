// DEFINE: %{lloyd} = sed 's/bits = 8/&, kind = lloyd/g' %S/Inputs/key-dots.mlir
// DEFINE: %{passes} = --readkv-specialize-layout --readkv-select-schedule --readkv-tile-tokens \
// DEFINE:   --readkv-fuse-splits --readkv-expand-cpu-uniform-dots --readkv-expand-prefix-dot \
// DEFINE:   | readkv-opt --readkv-map-dots-to-cpu
// DEFINE: %{check} = FileCheck %s --implicit-check-not='readkv.{{stream|multiply_run}}'
// RUN: %{lloyd} | readkv-opt --readkv-set-target=cpu=haswell %{passes} \
// RUN:   | %{check} -DWORDS=8 --check-prefixes=CHECK,PAIRS,BUFFERED
// RUN: %{lloyd} | readkv-opt --readkv-set-target=cpu=icelake-server %{passes} \
// RUN:   | %{check} -DWORDS=16 --check-prefixes=CHECK,BYTES,DIRECT
// RUN: %{lloyd} | readkv-opt --readkv-set-target=cpu=neoverse-n1 %{passes} \
// RUN:   | %{check} -DWORDS=4 --check-prefixes=CHECK,BYTES,BUFFERED

// Planes are transposed into codes, codes become centroids, and each precision has its product.
// CHECK: prefetch
// CHECK: readkv.code_fields
// CHECK: readkv.move_bits
// CHECK: readkv.lookup
// Only AVX-512 has the registers to multiply a few heads' centroids without buffering them.
// BUFFERED: vector.store
// DIRECT-NOT: vector.store
// CHECK: readkv.dot wide {{.*}} : vector<[[WORDS]]xi32>
// BYTES: readkv.dot %{{.*}} : vector<[[WORDS]]xi32>

// Without an instruction that adds four products of bytes, they are added in 16 bits.
// PAIRS: readkv.dot pairs {{.*}} : vector<[[WORDS]]xi32>

// A prefix of the uniform code is its own integer centroid, so there is no table lookup.
// DEFINE: %{uniform} = readkv-opt %S/Inputs/key-dots.mlir
// DEFINE: %{check-uniform} = %{check} --implicit-check-not='readkv.{{lookup|move_bits}}'
// RUN: %{uniform} --readkv-set-target=cpu=haswell %{passes} \
// RUN:   | %{check-uniform} -DWORDS=8 --check-prefixes=UNIFORM,UNIFORM-PAIRS
// RUN: %{uniform} --readkv-set-target=cpu=icelake-server %{passes} \
// RUN:   | %{check-uniform} -DWORDS=16 --check-prefixes=UNIFORM,UNIFORM-BYTES
// UNIFORM-DAG: readkv.dot wide {{.*}} : vector<[[WORDS]]xi32>
// UNIFORM-PAIRS-DAG: readkv.dot pairs {{.*}} : vector<[[WORDS]]xi32>
// UNIFORM-BYTES-DAG: readkv.dot %{{.*}} : vector<[[WORDS]]xi32>
