#include "CPU/Features.h"

#include "Support/Backend.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::readkv {

/// The extensions that kernels may use. The runtime checks for exactly these.
static constexpr StringRef kX86Features[] = {
    "sse2",     "ssse3",      "sse4.2",      "avx",        "avx2",     "fma",
    "f16c",     "bmi",        "bmi2",        "avx512f",    "avx512bw", "avx512dq",
    "avx512vl", "avx512vbmi", "avx512vbmi2", "avx512vnni", "avxvnni",  "gfni"};
static constexpr StringRef kAArch64Features[] = {"neon", "dotprod"};

llvm::Triple getHostTriple(bool aarch64) {
  return llvm::Triple(aarch64 ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu");
}

std::optional<std::string> findFeatures(StringRef cpu, bool isThisMachine) {
  initializeLLVMTargets();
  bool onAArch64 = llvm::Triple(llvm::sys::getProcessTriple()).isAArch64();
  for (bool aarch64 : {onAArch64, !onAArch64}) {
    llvm::Triple triple = getHostTriple(aarch64);
    std::string error;
    const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, error);
    auto createSubtarget = [&](StringRef name) {
      return std::unique_ptr<llvm::MCSubtargetInfo>(
          target->createMCSubtargetInfo(triple, name, ""));
    };
    if (!createSubtarget("")->isCPUStringValid(cpu))
      continue;
    std::unique_ptr<llvm::MCSubtargetInfo> subtarget = createSubtarget(cpu);
    if (!isThisMachine && !subtarget->checkFeatures(aarch64 ? "+neon" : "+64bit"))
      return std::nullopt;
    // A virtual machine may hide features that its CPU's name implies.
    llvm::StringMap<bool> detected = llvm::sys::getHostCPUFeatures();
    SmallVector<std::string> features;
    for (StringRef feature : aarch64 ? ArrayRef(kAArch64Features) : ArrayRef(kX86Features))
      if (isThisMachine ? detected.lookup(feature)
                        : subtarget->checkFeatures(("+" + feature).str()))
        features.push_back(("+" + feature).str());
    return llvm::join(features, ",");
  }
  return std::nullopt;
}

} // namespace mlir::readkv
