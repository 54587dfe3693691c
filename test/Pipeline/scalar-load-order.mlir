// RUN: sed 's/^ *..EARLY//' %s | readkv-opt --readkv-pipeline=target=host --emit=llvm \
// RUN:   | FileCheck %s --check-prefix=BEFORE
// RUN: sed 's/^ *..EARLY//' %s | readkv-opt --readkv-pipeline=target=sm_90 --emit=llvm \
// RUN:   | FileCheck %s --check-prefixes=BEFORE,GPU-BEFORE
// RUN: sed 's/^ *..LATE//' %s | readkv-opt --readkv-pipeline=target=sm_90 --emit=llvm \
// RUN:   | FileCheck %s --check-prefix=AFTER
// RUN: sed 's/^ *..OUTSIDE//' %s | not readkv-opt --readkv-verify-kernel 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ERROR

// A scalar load keeps its order with a store to the same array. Each run enables one of three loads.
// BEFORE: load i32, ptr
// GPU-BEFORE: call void @llvm.nvvm.barrier
// BEFORE: store i32 7

// AFTER: store i32 7
// AFTER: call void @llvm.nvvm.barrier
// AFTER: store i32 {{.*}}, ptr %
// AFTER: call void @llvm.nvvm.barrier
// AFTER: load i32, ptr %0

// ERROR: writes memory that 'memref.load' reads outside readkv.rows; move the load into readkv.rows
func.func @overwrite(%array: memref<?xi32>, %output: memref<?xi32>) {
  %one = arith.constant 1 : index
  %zero = arith.constant 0 : index
  //OUTSIDE %scalar = memref.load %array[%zero] : memref<?xi32>
  readkv.rows (%one) max_tokens %one {
  ^bb0(%i: i32):
    //EARLY %scalar = memref.load %array[%zero] : memref<?xi32>
    %new = readkv.map [each] () : () -> tensor<1x1xi32> {
    ^bb0(%row: i32, %column: i32):
      %seven = arith.constant 7 : i32
      readkv.yield %seven : i32
    }
    readkv.store %new, %array[%i] along [-1, 0] : tensor<1x1xi32>, memref<?xi32>
    //LATE %scalar = memref.load %array[%zero] : memref<?xi32>
    %loaded = readkv.map [each] () : () -> tensor<1x1xi32> {
    ^bb0(%row: i32, %column: i32):
      readkv.yield %scalar : i32
    }
    readkv.store %loaded, %output[%i] along [-1, 0] : tensor<1x1xi32>, memref<?xi32>
  }
  return
}
