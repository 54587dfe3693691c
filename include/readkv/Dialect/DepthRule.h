// Depth rules: scalar functions beside a kernel that change which bits `readkv.attention` reads.
#ifndef READKV_DIALECT_DEPTHRULE_H
#define READKV_DIALECT_DEPTHRULE_H

#include "mlir/IR/BuiltinOps.h"
#include "readkv/Dialect/ReadKV.h"

namespace mlir::readkv {

/// A weight function computes the input of the allocation, and a depth function replaces its
/// output.
enum class RuleKind : uint8_t { Weight, Depth };

/// The arguments of a rule function, for one channel or token. docs/extending.md defines each.
enum class RuleArgument : uint8_t { Depth, Weight, Attention, Index, Distance, Head, Rate };

/// The arguments of a rule function, in order.
SmallVector<RuleArgument> getRuleArguments(Side side, RuleKind kind);

/// Null if `module` does not define that function.
func::FuncOp findRuleFunction(ModuleOp module, Side side, RuleKind kind);

/// The functions of `module` that have a rule function's name. If the module has only one op, that
/// op is the kernel regardless of its name.
SmallVector<func::FuncOp> findRuleFunctions(ModuleOp module);

/// Checks that `op` is a rule function, with the signature for its name and a body that is legal in
/// a `readkv.map`.
LogicalResult verifyRuleFunction(Operation *op);

/// Checks the rule functions beside `kernel`, if there are any, and that `kernel` can use them.
LogicalResult verifyDepthRule(func::FuncOp kernel);

} // namespace mlir::readkv

#endif // READKV_DIALECT_DEPTHRULE_H
