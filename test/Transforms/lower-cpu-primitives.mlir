// DEFINE: %{lower} = readkv-opt --readkv-lower-cpu-primitives \
// DEFINE:   | FileCheck %s --implicit-check-not='= readkv.' --implicit-check-not='llvm.{{x86|aarch64}}'
// RUN: sed 's/FEATURES/+avx512bw,+avx512vl,+avx512vbmi,+avx512vbmi2,+avx512vnni,+gfni/; \
// RUN:   s/WORDS/16/; s/BYTES/64/' %s \
// RUN:   | %{lower} --check-prefixes=CHECK,AVX512
// RUN: sed 's/FEATURES/+avx2/; s/WORDS/8/; s/BYTES/32/' %s | %{lower} --check-prefixes=CHECK,AVX2,NO-VNNI
// RUN: sed 's/FEATURES/+avx2,+avxvnni/; s/WORDS/8/; s/BYTES/32/' %s | %{lower} --check-prefixes=CHECK,AVX2,VNNI
// RUN: sed 's/FEATURES/+neon,+dotprod/; s/WORDS/4/; s/BYTES/16/' %s | %{lower} --check-prefixes=CHECK,NARROW,NEON
// RUN: sed 's/FEATURES//; s/WORDS/4/; s/BYTES/16/' %s | %{lower} --check-prefixes=CHECK,NARROW,PORTABLE

!words = vector<WORDSxi32>
!bytes = vector<BYTESxi8>
!mask = vector<WORDSxi1>

module attributes {readkv.target = #readkv.target<chip = "host", features = "FEATURES">} {

// CHECK-LABEL: @subgroup_for_is_a_loop(
// CHECK: scf.for %{{.*}} to %arg0
func.func @subgroup_for_is_a_loop(%count: i32) {
  readkv.subgroup_for %count {
  ^bb0(%job: i32):
  }
  return
}

// CHECK-LABEL: @select_bits(
// CHECK-DAG: %[[SET:.*]] = arith.andi %arg0
// CHECK-DAG: %[[CLEAR:.*]] = arith.andi %arg1
// CHECK: arith.ori %[[SET]], %[[CLEAR]]
func.func @select_bits(%set: !words, %clear: !words) {
  %bits = readkv.select_bits 255, %set, %clear : !words
  return
}

// CHECK-LABEL: @move_bits(
// AVX512: "llvm.x86.vgf2p8affineqb.512"(%arg0,
// AVX2: arith.shrui %arg0
// NARROW: arith.shrui %arg0
func.func @move_bits(%x: !bytes) {
  %swapped = readkv.move_bits %x, [1, 0] : !bytes
  return
}

// CHECK-LABEL: @lookup(
// AVX512: "llvm.x86.avx512.permvar.qi.512"(%{{.*}}, %arg0)
// AVX2: "llvm.x86.avx2.pshuf.b"
// NEON: "llvm.aarch64.neon.tbl1"
// PORTABLE: vector.gather
func.func @lookup(%indices: !bytes) {
  %entries = readkv.lookup %indices, [3, 1, 4, 1] : !bytes
  return
}

// The table has 80 entries.
// CHECK-LABEL: @long_lookup(
// AVX512: "llvm.x86.avx512.vpermi2var.qi.512"(%{{.*}}, %arg0,
// AVX2-COUNT-5: "llvm.x86.avx2.pshuf.b"
// NEON: %[[FOUND:.*]] = llvm.call_intrinsic "llvm.aarch64.neon.tbl4"
// NEON: "llvm.aarch64.neon.tbx1"(%[[FOUND]],
// PORTABLE: vector.gather
func.func @long_lookup(%indices: !bytes) {
  %entries = readkv.lookup %indices, [
      0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19,
      20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39,
      40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59,
      60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75, 76, 77, 78, 79] : !bytes
  return
}

// CHECK-LABEL: @dot_of_bytes(
// AVX512: "llvm.x86.avx512.vpdpbusd.512"(%arg0,
// VNNI: "llvm.x86.avx512.vpdpbusd.256"(%arg0,
// NO-VNNI: arith.muli {{.*}}xi32>
// NEON: "llvm.aarch64.neon.sdot"(%arg0,
// PORTABLE: arith.muli {{.*}}xi32>
func.func @dot_of_bytes(%sums: !words, %x: !words) {
  %more = readkv.dot %sums, %x, %x : !words
  return
}

// CHECK-LABEL: @wide_dot(
// AVX512: "llvm.x86.avx512.vpdpwssd.512"(%arg0,
// VNNI: "llvm.x86.avx512.vpdpwssd.256"(%arg0,
// NO-VNNI: "llvm.x86.avx2.pmadd.wd"
// NARROW: arith.muli {{.*}}xi32>
func.func @wide_dot(%sums: !words, %x: !words) {
  %more = readkv.dot wide %sums, %x, %x : !words
  return
}

// CHECK-LABEL: @dot_in_pairs_adds_in_16_bits(
// AVX2: %[[PAIRS:.*]] = llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"
// AVX2: arith.addi %{{.*}}, %[[PAIRS]] : vector<16xi16>
// NARROW: arith.muli {{.*}}xi16>
// NARROW-COUNT-2: arith.addi {{.*}} : vector<8xi16>
func.func @dot_in_pairs_adds_in_16_bits(%sums: !words, %x: !words) {
  %more = readkv.dot pairs %sums, %x, %x : !words
  return
}

// CHECK-LABEL: @scan(
// CHECK: %[[SHIFTED:.*]] = vector.shuffle %{{.*}}, %arg0
// CHECK: arith.addi %arg0, %[[SHIFTED]]
func.func @scan(%x: !words) {
  %sums = readkv.scan %x : !words
  return
}

// Lanes may index the same counter, so they run in order.
// CHECK-LABEL: @atomic_increment(
// AVX512-COUNT-16: memref.store %{{.*}}, %arg0[
// AVX2-COUNT-8: memref.store %{{.*}}, %arg0[
// NARROW-COUNT-4: memref.store %{{.*}}, %arg0[
func.func @atomic_increment(%counters: memref<?xi32>, %indices: !words) {
  readkv.atomic_increment %counters[%indices] : memref<?xi32>, !words
  return
}

// A table packs the numbers of each list's lanes, and the lists are stored after all loads.
// CHECK-LABEL: @bucket_append(
// CHECK: arith.cmpi eq, {{.*}} vector<8xi8>
// CHECK: %[[END:.*]] = memref.load %arg2[
// CHECK: memref.get_global @{{.*}}set_bits_8
// CHECK: vector.load %{{.*}} vector<8xi8>
// CHECK: %[[FOUND:.*]] = math.ctpop
// CHECK: %[[NEXT:.*]] = arith.addi %[[END]], %[[FOUND]]
// CHECK: memref.store %[[NEXT]], %arg2[
// CHECK: memref.store %{{.*}}, %arg2[
// CHECK-COUNT-2: vector.store %{{.*}}, %arg1[
// CHECK-NEXT: return
func.func @bucket_append(%keys: vector<8xi32>, %lists: memref<?xi16>, %ends: memref<?xi32>, %i: i32) {
  readkv.bucket_append keys(%keys : vector<8xi32>) lists(%lists : memref<?xi16>)
      ends(%ends : memref<?xi32>) first(%i) {count = 2 : i32}
  return
}

// CHECK-LABEL: @wide_bucket_append(
// AVX512-COUNT-2: llvm.experimental.vector.compress{{.*}} -> vector<32xi16>
// AVX2-COUNT-8: vector.load %{{.*}} vector<8xi8>
func.func @wide_bucket_append(%keys: vector<32xi32>, %lists: memref<?xi16>, %ends: memref<?xi32>, %i: i32) {
  readkv.bucket_append keys(%keys : vector<32xi32>) lists(%lists : memref<?xi16>)
      ends(%ends : memref<?xi32>) first(%i) {count = 2 : i32}
  return
}

}
