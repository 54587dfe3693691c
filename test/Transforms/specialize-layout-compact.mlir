// RUN: sed 's/keys = <bits = 8>/keys = <bits = 8, compact = true>/' %S/Inputs/key-dots.mlir \
// RUN:   | readkv-opt --readkv-set-target --readkv-specialize-layout | FileCheck %s

// A page has 128 tokens of 64 channels: 5.25 bits of a key, 8 of a value, and two scales.
// CHECK: memref<?x14080xi8>

// CHECK: %[[LIMITED:.*]] = readkv.map [each]
// CHECK: arith.minsi
// CHECK: readkv.prefix_read %{{.*}}, %[[LIMITED]]
