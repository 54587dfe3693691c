// Each function builds the `readkv.rows` that is equivalent to `op`. The caller erases `op`.
#ifndef READKV_TRANSFORMS_DECOMPOSE_DECOMPOSITIONS_H
#define READKV_TRANSFORMS_DECOMPOSE_DECOMPOSITIONS_H

#include "Support/Builder.h"

namespace mlir::readkv {

void decomposeRateReader(Builder &b, AttentionOp op);
void decomposeToleranceReader(Builder &b, AttentionOp op);
void decomposeMerge(Builder &b, MergeAttentionOp op);
void decomposeAppend(Builder &b, AppendOp op);
void decomposeDequantize(Builder &b, DequantizeOp op);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_DECOMPOSE_DECOMPOSITIONS_H
