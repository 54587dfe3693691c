// A pass that runs too early names the one that it needs.

// RUN: for pass in specialize-layout select-schedule expand-code-fields lower-cpu-primitives \
// RUN:     expand-cpu-math tile-tokens; do \
// RUN:   not readkv-opt %s --readkv-$pass 2>&1 | FileCheck %s --check-prefix=TARGET || exit 1; done
// TARGET: error: the module has no target: run --readkv-set-target first

// RUN: for pass in tile-tokens fuse-splits expand-maps expand-arrays expand-exact-allocation \
// RUN:     expand-binned-allocation expand-codes expand-prefix-dot expand-depth-lists map-dots-to-cpu \
// RUN:     map-dots-to-gpu expand-digit-dots expand-digit-lists map-digits-to-gpu \
// RUN:     promote-workspace plan-memory describe-launch outline-phases; do \
// RUN:   not readkv-opt %s --readkv-set-target --readkv-$pass 2>&1 \
// RUN:     | FileCheck %s --check-prefix=SCHEDULE || exit 1; done
// SCHEDULE: error: 'readkv.rows' op has no schedule: run --readkv-select-schedule first

// RUN: for pass in promote-workspace plan-memory describe-launch outline-phases; do \
// RUN:   not readkv-opt %s --readkv-set-target --readkv-select-schedule --readkv-$pass 2>&1 \
// RUN:     | FileCheck %s --check-prefix=PHASES || exit 1; done
// PHASES: error: 'readkv.rows' op has no phases: run --readkv-form-phases first

// RUN: for pass in distribute-to-warps lower-gpu-primitives build-gpu-entries build-cpu-entries; do \
// RUN:   not readkv-opt %s --readkv-set-target=target=sm_90 --readkv-$pass 2>&1 \
// RUN:     | FileCheck %s --check-prefix=LAUNCH || exit 1; done
// LAUNCH: error: the module has no launch data: run --readkv-describe-launch first

func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
