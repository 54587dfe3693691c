// DEFINE: %{build} = readkv-opt --readkv-build-gpu-entries | FileCheck %s --implicit-check-not=griddepcontrol
// RUN: sed 's/CHIP/sm_80/; s/LAUNCHES/2/' %s | %{build} --check-prefix=SHARED
// RUN: sed 's/CHIP/sm_80/; s/LAUNCHES/3/' %s | %{build} --check-prefix=SEPARATE
// RUN: sed 's/CHIP/sm_90/; s/LAUNCHES/2/' %s | %{build} --check-prefix=OVERLAP

// SHARED: llvm.func @kernel_0({{.*}}stages = 1>
// SHARED: llvm.func @kernel_1({{.*}}#readkv.entry<per_split = true, scratch_bytes = 1024, stages = 2>
// A ticket names the block's stage and split. The block then waits for the stages before its own.
// SHARED: %[[SPLITS:.*]] = func.call @kernel_index_body(
// SHARED: %[[TICKET:.*]] = llvm.atomicrmw add
// SHARED: arith.div{{.}}i %[[TICKET]], %[[SPLITS]]
// SHARED: scf.while
// SHARED: llvm.atomicrmw add
// SHARED: nvvm.nanosleep
// SHARED: fence.acq_rel.gpu
// SHARED: arith.rem{{.}}i %[[TICKET]], %[[SPLITS]]
// SHARED: call @kernel_1_body(
// SHARED: call @kernel_2(
// SHARED: call @kernel_3(
// SHARED: call @kernel_4(
// SHARED-NOT: llvm.func

// SEPARATE: llvm.func @kernel_1({{.*}}stages = 1>
// SEPARATE-NOT: nvvm.nanosleep
// SEPARATE: llvm.func @kernel_3({{.*}}stages = 1>
// SEPARATE-NOT: nvvm.nanosleep

// OVERLAP: llvm.func @kernel_index(
// OVERLAP-NOT: {{llvm.load|llvm.store|call}}
// OVERLAP: nvvm.griddepcontrol wait
// OVERLAP-NEXT: nvvm.griddepcontrol launch_dependents
// OVERLAP: llvm.func @kernel_0(
// OVERLAP-NOT: {{llvm.load|llvm.store|call}}
// OVERLAP: nvvm.griddepcontrol wait
// OVERLAP-NEXT: nvvm.griddepcontrol launch_dependents
// OVERLAP: llvm.func @kernel_1(
// OVERLAP-NOT: {{llvm.load|llvm.store|call}}
// OVERLAP: nvvm.griddepcontrol wait
// OVERLAP-NEXT: nvvm.griddepcontrol launch_dependents

!bytes = memref<?xi8>
#launch = #readkv.launch<name = "kernel", signature = () -> (), argument_names = [],
    work_items = <0 + 1>, tokens = <0 + 1>, budget_group_size = 1, work_item_bytes = 128, split_bytes = 0,
    schedule = <lanes = 32, subgroups = 2, split_tokens = 512, tile_tokens = 512, step_items = 16,
                key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536, launches = LAUNCHES>>

module attributes {readkv.target = #readkv.target<chip = "CHIP">, readkv.launch = #launch} {
  func.func private @kernel_index(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.counts_splits}
  func.func private @kernel_0(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 256>}
  func.func private @kernel_1(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 256>}
  func.func private @kernel_2(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 256>}
  func.func private @kernel_3(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 1024>}
  func.func private @kernel_4(i32, i32, i32, i32, !bytes, !bytes, !bytes) -> i32
      attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 256>}
}
