#ifndef READKV_DIALECT_READKV_H
#define READKV_DIALECT_READKV_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "readkv/Dialect/CodeTables.h"
#include "readkv/Dialect/Limits.h"

#include "readkv/Dialect/Dialect.h.inc"
#include "readkv/Dialect/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "readkv/Dialect/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "readkv/Dialect/Types.h.inc"
#define GET_OP_CLASSES
#include "readkv/Dialect/Ops.h.inc"

namespace mlir::readkv {

/// The size of a tensor dimension that stands for tokens.
constexpr int64_t kTokens = ShapedType::kDynamic;

/// A module's `TargetAttr` and `LaunchAttr`.
constexpr StringLiteral kTargetAttrName = "readkv.target";
constexpr StringLiteral kLaunchAttrName = "readkv.launch";
/// A function's `PhaseAttr` or `EntryAttr`.
constexpr StringLiteral kPhaseAttrName = "readkv.phase";
constexpr StringLiteral kEntryAttrName = "readkv.entry";
/// The `CacheType` of the argument that holds the pages.
constexpr StringLiteral kCacheAttrName = "readkv.cache";
/// The name of a kernel's argument, in launch data and error messages.
constexpr StringLiteral kNameAttrName = "readkv.name";

/// Whether `type` is a matrix with a token dimension.
bool spansTokens(Type type);

/// Whether a result of this kind has one element for each row.
inline bool reducesRows(Reduction kind) { return kind == Reduction::Sum || kind == Reduction::Max; }
/// Whether a result of this kind has one element for each column.
inline bool reducesColumns(Reduction kind) {
  return kind == Reduction::Norm || kind == Reduction::ColumnSum;
}

/// Whether every target can run the scalar `op` without a library call.
bool hasSupportedScalarTypes(Operation *op);

} // namespace mlir::readkv

#endif // READKV_DIALECT_READKV_H
