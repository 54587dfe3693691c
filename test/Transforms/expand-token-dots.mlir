// RUN: readkv-opt %S/Inputs/pages.mlir --readkv-select-schedule | readkv-opt --readkv-expand-token-dots \
// RUN:   | FileCheck %s --implicit-check-not='readkv.{{token_dot|prefix_read}}'

// It runs once per work item: the scales, then a gather for each of the four digits.
// CHECK: vector.gather {{.*}} into vector<{{[0-9]+}}xi16>
// CHECK: readkv.subgroup_for
// CHECK-COUNT-4: vector.gather {{.*}} into vector<{{[0-9]+}}xi32>
// CHECK: math.fma
// CHECK: vector.reduction <add>
// CHECK: readkv.splits
