// The instruction set extensions of a host target.
#ifndef READKV_TRANSFORMS_CPU_FEATURES_H
#define READKV_TRANSFORMS_CPU_FEATURES_H

#include "readkv/Dialect/ReadKV.h"
#include "llvm/TargetParser/Triple.h"

namespace mlir::readkv {

llvm::Triple getHostTriple(bool aarch64);

/// The features that kernels may use on the CPU that LLVM calls `cpu`, or nothing if there is no
/// such 64-bit CPU. With `isThisMachine`, they are detected instead of derived from the name.
std::optional<std::string> findFeatures(StringRef cpu, bool isThisMachine);

inline bool isAArch64(TargetAttr target) { return target.hasFeature("neon"); }

/// Whether the primitives can use 512-bit VBMI, VNNI and GFNI instructions.
inline bool hasFullAVX512(TargetAttr target) {
  return target.hasFeature("avx512bw") && target.hasFeature("avx512vbmi") &&
         target.hasFeature("avx512vnni") && target.hasFeature("gfni");
}

/// Whether one instruction looks up bytes in a table of 64 entries.
inline bool hasLongLookup(TargetAttr target) { return hasFullAVX512(target) || isAArch64(target); }

/// Whether there are 32 vector registers.
inline bool hasManyRegisters(TargetAttr target) {
  return hasFullAVX512(target) || isAArch64(target);
}

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_CPU_FEATURES_H
