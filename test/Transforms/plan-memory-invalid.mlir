// RUN: readkv-opt %s --verify-diagnostics --readkv-select-schedule --readkv-plan-memory

!scratch = memref<?xi32, #readkv.space<scratch>>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @a_pinned_buffer_does_not_fit(%n: index) {
    readkv.rows (%n) max_tokens %n {
    ^bb0(%i: i32):
      // expected-error @below {{needs more scratch_bytes than 101376}}
      readkv.phase {
        %pinned = readkv.buffer 1000000 : !scratch
        memref.store %i, %pinned[%n] : !scratch
      }
    }
    return
  }
}
