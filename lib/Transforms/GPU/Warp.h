// Per-thread NVVM operations.
#ifndef READKV_TRANSFORMS_GPU_WARP_H
#define READKV_TRANSFORMS_GPU_WARP_H

#include "Support/Builder.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::readkv {

constexpr int kWarpSize = 32;

inline Val getThreadId(Builder &b) { return b.make<NVVM::ThreadIdXOp>(b.getI32Type()); }
inline Val getLaneId(Builder &b) { return getThreadId(b) % kWarpSize; }

inline int getBlockThreads(const Builder &b) { return kWarpSize * b.schedule.getSubgroups(); }

inline Val shuffle(Builder &b, NVVM::ShflKind kind, Val value, int operand) {
  Val bounds = b.i32(kind == NVVM::ShflKind::up ? 0 : kWarpSize - 1), all = b.i32(-1);
  return b.make<NVVM::ShflOp>(value.getType(), all, value, b.i32(operand), bounds, kind,
                              UnitAttr());
}

inline Val reduceWarp(NVVM::ReduxKind kind, Val integer) {
  Builder &b = integer.getBuilder();
  return b.make<NVVM::ReduxOp>(integer.getType(), integer, kind, b.i32(-1));
}
inline Val sumWarp(Val integer) { return reduceWarp(NVVM::ReduxKind::ADD, integer); }

/// The inclusive prefix sum of `value` across lanes.
inline Val scanWarp(Val value) {
  Builder &b = value.getBuilder();
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    Val below = shuffle(b, NVVM::ShflKind::up, value, distance);
    value = value + select(getLaneId(b) >= distance, below, 0);
  }
  return value;
}

inline Val castToAddressSpace(NVVM::NVVMMemorySpace space, Val pointer) {
  Builder &b = pointer.getBuilder();
  return b.make<LLVM::AddrSpaceCastOp>(
      LLVM::LLVMPointerType::get(b.getContext(), static_cast<unsigned>(space)), pointer);
}

/// Inline assembly for an instruction that LLVM would not select. Without a result, it has side
/// effects.
inline Value createInlineAsm(Builder &b, Type result, const Twine &text, StringRef constraints,
                             ValueRange operands) {
  return b
      .create<LLVM::InlineAsmOp>(result ? TypeRange(result) : TypeRange(), operands, text.str(),
                                 constraints, /*hasSideEffects=*/!result, /*isAlignStack=*/false,
                                 LLVM::tailcallkind::TailCallKind::None, LLVM::AsmDialectAttr(),
                                 ArrayAttr())
      .getRes();
}

/// Where `predicate` is true, starts to copy `bytes` bytes from global to shared memory. A branch
/// in place of the predicate would cost three more instructions.
inline void copyAsyncIf(Val predicate, Val destination, int64_t destinationOffset, Val source,
                        std::optional<int64_t> sourceOffset, int bytes) {
  createInlineAsm(predicate.getBuilder(), nullptr,
                  llvm::formatv("@$2 cp.async.{0}.shared.global [$0+{1}], [$1{2}], {3};",
                                bytes == 16 ? "cg" : "ca", destinationOffset,
                                sourceOffset ? "+" + std::to_string(*sourceOffset) : "", bytes),
                  "r,l,b,~{memory}", {destination, source, predicate});
}

/// Byte k of the result is the byte of `high:low` that nibble k of `selector` indexes, or that
/// byte's replicated sign if the nibble's top bit is set.
inline Val permuteBytes(Builder &b, Operand low, Operand high, Operand selector) {
  return b.make<NVVM::PermuteOp>(b.getI32Type(), b.i32(low), b.i32(high), b.i32(selector),
                                 NVVM::PermuteMode::DEFAULT);
}

inline Vals extractFields(Builder &b, Value structure) {
  return llvm::map_to_vector<3>(llvm::seq<int64_t>(4), [&](int64_t index) {
    return b.make<LLVM::ExtractValueOp>(structure, index);
  });
}

/// The offset of one 16-byte half of a sector, in a tile of `rowCount` sectors in shared memory. It
/// is swizzled so that neither copies nor `loadTransposedMatrices` have bank conflicts.
inline Val getSwizzledOffset(int rowCount, Val row, Operand half) {
  Val index = row.getBuilder().i32(half);
  return (index * rowCount + (row ^ index * 4)) * 16;
}

/// Loads four matrices of 8 x 8 16-bit elements from shared memory. Lane `8 m + r` gives the
/// address of row r of matrix m, and lane `4 g + s` gets column g of rows 2 s and 2 s + 1 of each.
inline Vals loadTransposedMatrices(Val address) {
  Builder &b = address.getBuilder();
  auto type =
      LLVM::LLVMStructType::getLiteral(b.getContext(), SmallVector<Type>(4, b.getI32Type()));
  return extractFields(
      b, b.create<NVVM::LdMatrixOp>(type, address, 4, NVVM::MMALayout::col,
                                    NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
                                    NVVM::LdStMatrixEltType::B16));
}

/// The item to store in `row`, so that `loadTransposedMatrices`, which gives a lane two adjacent
/// rows of each eight, gives it `laneItems` consecutive items.
inline Val getItemOfRow(Val row, int laneItems) {
  return row % 8 / 2 * laneItems + row / 8 * 2 + row % 2;
}

/// Adds an MMA of 16 x 8 results to four `sums`. `right` has float16 if `left` does, and otherwise
/// signed bytes.
inline void multiplyMatrices(ValueRange left, ValueRange right, MutableArrayRef<Val> sums,
                             NVVM::MMATypes leftType) {
  Builder &b = sums[0].getBuilder();
  auto type =
      LLVM::LLVMStructType::getLiteral(b.getContext(), SmallVector<Type>(4, sums[0].getType()));
  bool isFloat = leftType == NVVM::MMATypes::f16;
  std::optional<NVVM::MMAIntOverflow> overflow;
  if (!isFloat)
    overflow = NVVM::MMAIntOverflow::wrapped;
  Value product = b.create<NVVM::MmaOp>(
      type, left, right, llvm::to_vector_of<Value>(sums),
      ArrayRef<int64_t>{16, 8, isFloat ? 16 : 32}, std::nullopt, overflow,
      std::array{leftType, isFloat ? leftType : NVVM::MMATypes::s8}, std::nullopt);
  llvm::copy(extractFields(b, product), sums.begin());
}

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_WARP_H
