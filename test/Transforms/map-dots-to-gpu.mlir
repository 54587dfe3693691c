// RUN: sed 's/bits = 8/&, kind = lloyd/g' %S/Inputs/key-dots.mlir \
// RUN:   | readkv-opt --readkv-set-target=target=sm_80 --readkv-specialize-layout \
// RUN:   --readkv-select-schedule --readkv-tile-tokens --readkv-fuse-splits --readkv-expand-prefix-dot \
// RUN:   | readkv-opt --readkv-map-dots-to-gpu | FileCheck %s --implicit-check-not='readkv.{{stream|multiply_run}}'

// The ring buffer is pinned to shared memory, and filled before the first step.
// CHECK: readkv.buffer {{[0-9]+}} : memref<{{.*}}, #readkv.space<scratch>>
// CHECK: cp.async.cg.shared.global
// CHECK: nvvm.cp.async.commit.group

// A step waits for its step buffer and reads it. All lanes have done so before it is filled again.
// CHECK: nvvm.cp.async.wait.group
// CHECK: nvvm.bar.warp.sync
// CHECK-COUNT-8: nvvm.ldmatrix
// CHECK: nvvm.bar.warp.sync
// CHECK-COUNT-8: cp.async.cg.shared.global
// CHECK: nvvm.cp.async.commit.group

// Deep prefixes multiply as float16, and shallow ones as bytes.
// CHECK: readkv.code_fields
// CHECK: nvvm.mma.sync {{.*}} : (vector<2xf16>, vector<2xf16>, f32)
// CHECK: nvvm.prmt
// CHECK: nvvm.mma.sync {{.*}}#nvvm.mma_type<s8>
