// An IR builder with helpers for constants, control flow and memory access.
#ifndef READKV_TRANSFORMS_SUPPORT_BUILDER_H
#define READKV_TRANSFORMS_SUPPORT_BUILDER_H

#include "Support/Backend.h"
#include "Support/Val.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "readkv/Dialect/ReadKV.h"
#include "readkv/Transforms/Passes.h"

namespace mlir::readkv {

class Builder : public ImplicitLocOpBuilder {
public:
  /// Sets the insertion point before `op`.
  explicit Builder(Operation *op);

  Val operator()(Value value) { return {*this, value}; }
  Vals operator()(ValueRange values);

  template <typename Op, typename... Args>
  Val make(Args &&...args) {
    return {*this, createOrFold<Op>(std::forward<Args>(args)...)};
  }

  /// `operand` as a value of `type`. A scalar is broadcast to a vector type.
  Val materialize(Operand operand, Type type);
  Val i32(Operand number) { return materialize(number, getI32Type()); }
  Val i64(Operand number) { return materialize(number, getI64Type()); }
  Val f32(Operand number) { return materialize(number, getF32Type()); }
  Val index(Operand number);
  Val splat(Val value, int64_t width);
  /// The vector 0, 1, 2 and so on.
  Val iota(int64_t width);
  Val shuffle(Val first, Val second, int64_t width, function_ref<int64_t(int64_t)> source);
  Val callIntrinsic(StringRef name, Type result, ValueRange operands);

  using LoopBody = function_ref<Vals(Val, Vals)>;
  Vals createFor(Operand begin, Operand end, int64_t step, ArrayRef<Val> carried, LoopBody body);
  void createFor(Operand begin, Operand end, int64_t step, function_ref<void(Val)> body);
  /// Applies `body` to `state` while `condition` is true.
  Vals createWhile(ArrayRef<Val> state, function_ref<Val(Vals)> condition,
                   function_ref<Vals(Vals)> body);
  void createIf(Val condition, function_ref<void()> body, function_ref<void()> elseBody = nullptr);
  Val createIfElse(Val condition, function_ref<Val()> ifTrue, function_ref<Val()> ifFalse);
  Vals createMultiIfElse(Val condition, function_ref<Vals()> ifTrue, function_ref<Vals()> ifFalse);
  /// The last index below `count` whose key is at most `value`, or 0. Keys must be sorted.
  Val createBinarySearch(Val count, Val value, function_ref<Val(Val)> getKey);
  void createSubgroupFor(Operand count, function_ref<void(Val)> job);

  /// Without a `space`, `readkv-plan-memory` chooses one.
  Val createBuffer(int64_t size, Type element, std::optional<MemorySpace> space = std::nullopt);
  /// The address of an element, as an LLVM pointer.
  Val getPointer(Value buffer, Operand position);
  /// A constant array, shared by all requests for the same `name` and `entries`.
  template <typename T>
  Val getOrCreateTable(const Twine &name, Type element, ArrayRef<T> entries) {
    auto type = RankedTensorType::get(static_cast<int64_t>(entries.size()), element);
    return getOrCreateTable(name, DenseElementsAttr::get(type, entries));
  }

  /// Loads one element, or gathers if `position` is a vector.
  Val load(Value buffer, Operand position);
  Val loadVector(Value buffer, Operand position, int64_t width, unsigned alignment = 0);
  Val gather(Value buffer, Operand base, Val offsets);
  /// A masked load, which yields `fallback` where `mask` is false.
  Val loadIf(Val mask, Value buffer, Val position, Operand fallback);
  /// An element of an argument, or `fallback` if `array` is null or too short.
  Val loadOr(Value array, Val position, Operand fallback);

  /// Stores a scalar or a vector at `position`, or scatters if `position` is a vector.
  void store(Val value, Value buffer, Operand position, unsigned alignment = 0);
  void storeIf(Val mask, Val value, Value buffer, Val position);
  /// Atomically XORs `bits` into a word, unless `bits` is 0.
  void xorAtomically(Val bits, Value buffer, Val position);

  // Attributes of the enclosing kernel. Each is null until the pass that sets it has run.
  TargetAttr target;
  ScheduleAttr schedule;
  LaunchAttr launch;
  const Backend *backend;
  Capabilities capabilities{};

  int getLaneCount() const { return schedule.getLanes(); }
  Val getLaneIds() { return iota(getLaneCount()); }
  /// The width of the vectors in element-wise loops.
  int getWideVectorSize() const { return getLaneCount() * schedule.getLaneElements(); }

private:
  Val getOrCreateTable(const Twine &name, DenseElementsAttr entries);
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_BUILDER_H
