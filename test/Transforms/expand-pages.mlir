// RUN: readkv-opt %S/Inputs/pages.mlir --readkv-select-schedule | readkv-opt --readkv-expand-pages \
// RUN:   | FileCheck %s --implicit-check-not='readkv.{{page_bounds|store_by_page}}'

// The pages of a split lie as far apart as there are splits.
// CHECK: readkv.splits
// CHECK: %[[BEGINS:.*]] = readkv.buffer
// CHECK: %[[ENDS:.*]] = readkv.buffer
// CHECK: readkv.split_count
// CHECK: vector.store %{{.*}}, %[[BEGINS]][
// CHECK: vector.store %{{.*}}, %[[ENDS]][

// An absent array costs nothing, and the stores to one that is present are masked by its bounds.
// CHECK: scf.if
// CHECK: readkv.subgroup_for
// CHECK: vector.scatter

// RUN: not readkv-opt %S/Inputs/pages.mlir --readkv-select-schedule=tuning=split_tokens=8192 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LONG
// LONG: needs interleaved splits of at most 32 pages for its page tensors
