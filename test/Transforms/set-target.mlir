// RUN: readkv-opt %s --readkv-set-target=target=sm_86 | FileCheck %s --check-prefix=GPU
// RUN: readkv-opt %s --readkv-set-target=cpu=x86-64 | FileCheck %s --check-prefix=BASELINE
// RUN: env READKV_CPU=haswell readkv-opt %s --readkv-set-target | FileCheck %s --check-prefix=HASWELL
// RUN: readkv-opt %s --readkv-set-target=cpu=cortex-a72 | FileCheck %s --check-prefix=NEON
// RUN: readkv-opt %s --readkv-set-target=cpu=neoverse-n1 | FileCheck %s --check-prefix=DOTPROD
// RUN: readkv-opt %s --readkv-set-target | FileCheck %s --check-prefix=NATIVE

// The option wins over the environment.
// RUN: env READKV_CPU=x86-64 readkv-opt %s --readkv-set-target=cpu=haswell | FileCheck %s --check-prefix=HASWELL

// GPU: readkv.target = #readkv.target<chip = "sm_86">
// BASELINE: readkv.target = #readkv.target<chip = "host", cpu = "x86-64", features = "+sse2">
// HASWELL: readkv.target = #readkv.target<chip = "host", cpu = "haswell", features = "{{.*}}+avx2
// HASWELL-NOT: avx512
// NEON: cpu = "cortex-a72", features = "+neon">
// DOTPROD: cpu = "neoverse-n1", features = "+neon,+dotprod">
// NATIVE: readkv.target = #readkv.target<chip = "host", cpu = "{{[^"]+}}"
func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
