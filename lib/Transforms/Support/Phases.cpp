#include "Support/Phases.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace mlir::readkv {

bool isKernelArgumentType(Type type) {
  auto array = dyn_cast<MemRefType>(type);
  if (!array)
    return type.isSignlessInteger(32) || type.isF32() || type.isF64();
  Type element = array.getElementType();
  bool isSupportedElement = element.isF32() || element.isF16() || element.isBF16() ||
                            element.isSignlessInteger(8) || element.isSignlessInteger(16) ||
                            element.isSignlessInteger(32) || element.isSignlessInteger(64);
  return isSupportedElement && array.isStrided() && !array.getMemorySpace() &&
         llvm::is_contained({int64_t{0}, ShapedType::kDynamic}, array.getStridesAndOffset().second);
}

FunctionType getPhaseType(FunctionType kernelType) {
  mlir::Builder b(kernelType.getContext());
  SmallVector<Type> types(kernelType.getInputs());
  types.append(PhaseContext::kIntegerCount, b.getI32Type());
  types.append(PhaseContext::kMemoryCount, MemRefType::get(ShapedType::kDynamic, b.getI8Type()));
  return b.getFunctionType(types, b.getI32Type());
}

SmallVector<func::FuncOp> getPhases(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                [](func::FuncOp op) { return op->hasAttr(kPhaseAttrName); });
}

static ArrayRef<Type> getKernelArgumentTypes(func::FuncOp phase) {
  return phase.getArgumentTypes().drop_back(PhaseContext::kCount);
}

SmallVector<Type> getWordTypes(func::FuncOp phase) {
  Type i64 = IntegerType::get(phase.getContext(), 64);
  SmallVector<Type> words;
  for (Type type : getKernelArgumentTypes(phase)) {
    auto array = dyn_cast<MemRefType>(type);
    words.push_back(array ? LLVM::LLVMPointerType::get(phase.getContext()) : i64);
    words.append(array ? 2 * array.getRank() : 0, i64);
  }
  return words;
}

/// `words` holds the address, the sizes and the strides.
static Value assembleArray(Builder &b, MemRefType type, ValueRange words) {
  LLVMTypeConverter converter(b.getContext());
  SmallVector<Value> fields{words[0], words[0], b.i64(0)};
  llvm::append_range(fields, words.drop_front());
  Value descriptor = MemRefDescriptor::pack(b, b.getLoc(), converter, type, fields);
  return b.create<UnrealizedConversionCastOp>(type, descriptor).getResult(0);
}

PhaseContext getContiguousContext(Val workItem, Val split, Val splits, Val workspace, Val scratch) {
  Builder &b = workItem.getBuilder();
  Val splitWorkspace = b.make<LLVM::GEPOp>(workspace.getType(), b.getI8Type(), workspace,
                                           ValueRange{b.i64(b.launch.getWorkItemBytes())});
  return {workItem, split, splits, b.i32(0), workspace, splitWorkspace, scratch};
}

Val callPhase(Builder &b, func::FuncOp phase, ValueRange words, const PhaseContext &context) {
  SmallVector<Value> arguments;
  for (Type type : getKernelArgumentTypes(phase)) {
    auto array = dyn_cast<MemRefType>(type);
    size_t count = array ? 1 + 2 * array.getRank() : 1;
    arguments.push_back(
        array ? assembleArray(b, array, words.take_front(count))
              : b(words[0]).to(b.getIntegerType(type.getIntOrFloatBitWidth())).bitcast(type));
    words = words.drop_front(count);
  }
  arguments.append({context.workItem, context.split, context.splits, context.firstSlice});
  // Only views of these buffers are used, so their size can be 0.
  for (Value bytes : {context.workspace, context.splitWorkspace, context.scratch})
    arguments.push_back(assembleArray(b, cast<MemRefType>(phase.getArgumentTypes().back()),
                                      {bytes, b.i64(0), b.i64(1)}));
  return b(b.create<func::CallOp>(phase, arguments).getResult(0));
}

LLVM::LLVMFuncOp beginEntry(Builder &b, func::FuncOp phase, ArrayRef<Type> parameters) {
  std::string name = phase.getName().str();
  phase.setName(name + "_body");
  b.setInsertionPointAfter(phase);
  auto entry = b.create<LLVM::LLVMFuncOp>(
      name, LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), parameters));
  b.setInsertionPointToStart(entry.addEntryBlock(b));
  b.setInsertionPoint(b.create<LLVM::ReturnOp>(ValueRange()));
  return entry;
}

Val getWorkItemWorkspaceBytes(Val splits) {
  LaunchAttr launch = splits.getBuilder().launch;
  return splits * launch.getSplitBytes() + launch.getWorkItemBytes();
}

} // namespace mlir::readkv
