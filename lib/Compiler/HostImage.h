#ifndef READKV_COMPILER_HOSTIMAGE_H
#define READKV_COMPILER_HOSTIMAGE_H

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

namespace mlir::readkv {

/// Linked code and constants that run at any page-aligned address, so loading needs no LLVM.
struct HostImage {
  static constexpr uint64_t kAlignment = 4096;

  std::string bytes;
  llvm::StringMap<int64_t> offsets; ///< Of the exported functions.
};

/// Links an object file with ORC. `entry` is any function that it exports.
llvm::Expected<HostImage> linkHostImage(llvm::StringRef object, llvm::StringRef entry);

} // namespace mlir::readkv

#endif // READKV_COMPILER_HOSTIMAGE_H
