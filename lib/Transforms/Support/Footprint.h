#ifndef READKV_TRANSFORMS_SUPPORT_FOOTPRINT_H
#define READKV_TRANSFORMS_SUPPORT_FOOTPRINT_H

#include "readkv/Dialect/ReadKV.h"

#include "llvm/ADT/SetOperations.h"

namespace mlir::readkv {

/// The buffers and arrays that some ops access.
struct Footprint {
  void add(const Footprint &other) {
    reads.insert_range(other.reads);
    writes.insert_range(other.writes);
  }
  bool conflictsWith(const Footprint &other) const {
    return llvm::set_intersects(writes, other.reads) || llvm::set_intersects(reads, other.writes) ||
           llvm::set_intersects(writes, other.writes);
  }

  DenseSet<Value> reads, writes;
};

/// The footprint of `root` and its regions, after the expansions. Views count as their sources.
Footprint computeFootprint(Operation *root);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_FOOTPRINT_H
