#include "WrittenArguments.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "readkv/Dialect/ReadKV.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::readkv {

static bool mayBeWritten(Value storage);

/// Whether `user` may write `storage`: an array, a cache or its codes.
static bool mayWrite(Operation *user, Value storage) {
  auto isAmong = [&](std::initializer_list<Value> outputs) {
    return llvm::is_contained(outputs, storage);
  };
  return llvm::TypeSwitch<Operation *, bool>(user)
      .Case([&](AttentionOp op) {
        return isAmong({op.getOutput(), op.getLse(), op.getKeyDepths(), op.getValueDepths(),
                        op.getBitsRead(), op.getPageKeyDepths()});
      })
      .Case([&](MergeAttentionOp op) { return isAmong({op.getOutput(), op.getLse()}); })
      .Case([&](DequantizeOp op) { return isAmong({op.getKeys(), op.getValues()}); })
      .Case([&](AppendOp op) { return storage == op.getCache(); })
      .Case([&](CacheOp op) { return storage == op.getPages() && mayBeWritten(op.getResult()); })
      .Default([&](Operation *op) {
        auto isWrittenAlias = [](Value result) {
          return isa<MemRefType, CodesType>(result.getType()) && mayBeWritten(result);
        };
        // A terminator forwards the array to a value that this analysis does not track.
        return op->hasTrait<OpTrait::IsTerminator>() || !isa<MemoryEffectOpInterface>(op) ||
               hasEffect<MemoryEffects::Write>(op) ||
               llvm::any_of(op->getResults(), isWrittenAlias);
      });
}

static bool mayBeWritten(Value storage) {
  return llvm::any_of(storage.getUsers(), [&](Operation *user) { return mayWrite(user, storage); });
}

SmallVector<unsigned> findWrittenArguments(ModuleOp module) {
  SmallVector<unsigned> indices;
  for (auto kernel : module.getOps<func::FuncOp>())
    if (kernel.isPublic() && !kernel.isExternal())
      for (BlockArgument argument : kernel.getArguments())
        if (isa<MemRefType>(argument.getType()) && mayBeWritten(argument))
          indices.push_back(argument.getArgNumber());
  return indices;
}

} // namespace mlir::readkv
