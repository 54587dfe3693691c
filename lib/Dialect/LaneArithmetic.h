// The scalar ops that every target can vectorize without a library call.
#ifndef READKV_DIALECT_LANEARITHMETIC_H
#define READKV_DIALECT_LANEARITHMETIC_H

#include "readkv/Dialect/ReadKV.h"

namespace mlir::readkv {

/// Checks the ops of `body`, except its terminator. An error names `context` and a replacement.
LogicalResult verifyLaneArithmetic(Block &body, StringRef context);

} // namespace mlir::readkv

#endif // READKV_DIALECT_LANEARITHMETIC_H
