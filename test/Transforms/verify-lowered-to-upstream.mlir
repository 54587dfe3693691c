// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-verify-lowered-to-upstream

func.func @legal(%i: i32) {
  %sum = arith.addi %i, %i : i32
  return
}

// -----

func.func @primitive(%i: i32) {
  // expected-error @below {{is illegal after lowering to upstream dialects}}
  %bits = readkv.select_bits 255, %i, %i : i32
  return
}
