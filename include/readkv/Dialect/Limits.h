// The limits of a kernel's arithmetic. The runtime includes this header, so it must not use MLIR.
#ifndef READKV_DIALECT_LIMITS_H
#define READKV_DIALECT_LIMITS_H

namespace mlir::readkv {

/// Positions and slots stay below this, so that sums of two fit 32 bits.
constexpr int kMaxPosition = 1 << 30;
/// The maximum number of query heads per KV head.
constexpr int kMaxGroupSize = 64;
/// The columns of a tensor that has one for each page of a split.
constexpr int kMaxSplitPages = 32;
/// The maximum number of work items that share a budget, which must fit 31 bits.
constexpr int kMaxBudgetGroupSize = 128;
/// The maximum scratch memory of a phase.
constexpr int kMaxScratchBytes = 64 << 20;

} // namespace mlir::readkv

#endif // READKV_DIALECT_LIMITS_H
