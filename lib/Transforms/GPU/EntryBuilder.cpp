#include "GPU/EntryBuilder.h"

#include "GPU/GPUBackend.h"

namespace mlir::readkv {

EntryBuilder::EntryBuilder(func::FuncOp phase, LLVM::GlobalOp sharedMemory, int threads)
    : b(phase), threads(threads) {
  SmallVector<Type> parameters = getWordTypes(phase);
  size_t wordCount = parameters.size();
  Type pointer = LLVM::LLVMPointerType::get(b.getContext()), i32 = b.getI32Type(),
       i64 = b.getI64Type();
  parameters.append({pointer, i64, i64, pointer, i64, i64});
  function = beginEntry(b, phase, parameters);
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    b.getDenseI32ArrayAttr({threads, 1, 1}));
  // Without this bound, ptxas spills a few registers to fit one more block.
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    b.getI32IntegerAttr(std::max(1, b.schedule.getResidentThreads() / threads)));
  words = function.getArguments().take_front(wordCount);
  Vals launch = b(function.getArguments().drop_front(wordCount));
  workspace = launch[0], first = launch[1].to(i32), splits = launch[2].to(i32);
  index = launch[3], workItemCount = launch[4].to(i32), workspaceCount = launch[5].to(i32);
  scratch = b.make<LLVM::AddrSpaceCastOp>(pointer, b.create<LLVM::AddressOfOp>(sharedMemory));
  // Waiting first makes only the next kernel resident early, and not a chain of kernels.
  if (overlapsLaunches(b.target))
    for (auto action : {NVVM::GridDepActionKind::wait, NVVM::GridDepActionKind::launch_dependents})
      b.create<NVVM::GriddepcontrolOp>(action);
}

void EntryBuilder::markEntry(ArrayRef<func::FuncOp> phases, int64_t stages) {
  int64_t sharedBytes = BufferOp::kAlignment; // For `broadcast` and `buildIndex`.
  for (func::FuncOp phase : phases)
    sharedBytes = std::max(sharedBytes, getPhaseAttr(phase).getScratchBytes());
  function->setAttr(
      kEntryAttrName,
      EntryAttr::get(b.getContext(), getPhaseAttr(phases[0]).getPerSplit(), sharedBytes, stages));
}

Val EntryBuilder::advance(Val address, Type element, Operand count) {
  return b.make<LLVM::GEPOp>(address.getType(), element, address, ValueRange{b.i32(count)});
}

Val EntryBuilder::loadWord(Val array, Operand index) {
  return b.make<LLVM::LoadOp>(b.getI32Type(), advance(array, b.getI32Type(), index));
}

void EntryBuilder::storeWord(Operand value, Val array, Operand index) {
  Val address = advance(array, b.getI32Type(), index);
  b.create<LLVM::StoreOp>(b.i32(value), address);
}

Val EntryBuilder::addToWord(int amount, Val array, Operand index) {
  Val address = advance(array, b.getI32Type(), index);
  return b.make<LLVM::AtomicRMWOp>(LLVM::AtomicBinOp::add, address, b.i32(amount),
                                   LLVM::AtomicOrdering::monotonic);
}

Vals EntryBuilder::broadcast(int count, function_ref<Vals()> compute) {
  runInOneThread([&] { publish(0, compute()); });
  return receive(count);
}

void EntryBuilder::publish(int firstPosition, ArrayRef<Val> values) {
  for (auto [position, word] : llvm::enumerate(values))
    storeWord(word, scratch, firstPosition + position);
}

Vals EntryBuilder::receive(int count) {
  b.create<NVVM::Barrier0Op>();
  auto values = llvm::map_to_vector<3>(llvm::seq(count),
                                       [&](int position) { return loadWord(scratch, position); });
  b.create<NVVM::Barrier0Op>();
  return values;
}

void EntryBuilder::buildIndex(func::FuncOp splitCounter, Val firstWorkItem, Val maxTotal) {
  Val thread = getThreadId(b), warp = thread / kWarpSize;
  runInOneThread([&] { storeWord(0, index, 0); });
  b.createFor(0, workItemCount, threads, b.i32(0), [&](Val base, Vals before) {
    Val workItem = base + thread;
    Val needed = callPhase(b, splitCounter, words,
                           getContiguousContext(firstWorkItem + min(workItem, workItemCount - 1),
                                                b.i32(0), splits, workspace, scratch));
    Val inWarp = scanWarp(select(workItem < workItemCount, needed, 0));
    b.createIf(isEqual(getLaneId(b), kWarpSize - 1), [&] { storeWord(inWarp, scratch, warp); });
    b.create<NVVM::Barrier0Op>();
    Val warpTotal = b.createIfElse(
        getLaneId(b) < threads / kWarpSize, [&] { return loadWord(scratch, getLaneId(b)); },
        [&] { return b.i32(0); });
    b.create<NVVM::Barrier0Op>();
    Val end = before[0] + sumWarp(select(getLaneId(b) < warp, warpTotal, 0)) + inWarp;
    // If the caller's token bound is too low, later work items still get one split, and output NaN.
    b.createIf(workItem < workItemCount, [&] {
      storeWord(min(end, maxTotal - (workItemCount - 1 - workItem)), index, workItem + 1);
    });
    return Vals{min(before[0] + sumWarp(warpTotal), maxTotal)};
  });
}

Val EntryBuilder::findWorkItem(Val globalSplit) {
  enum { kFirst, kCount };
  return b.createWhile(
      {b.i32(0), workItemCount}, [](Vals range) { return range[kCount] > 1; },
      [&](Vals range) {
        Val stride = ceilDiv(range[kCount], kWarpSize), offset = getLaneId(b) * stride;
        Val firstSplit = loadWord(index, range[kFirst] + min(offset, range[kCount] - 1));
        Val isPassed = (offset > 0) & (offset < range[kCount]) & (firstSplit <= globalSplit);
        Val skipped = sumWarp(isPassed.to(b.getI32Type())) * stride;
        return Vals{range[kFirst] + skipped, min(stride, range[kCount] - skipped)};
      })[kFirst];
}

void EntryBuilder::resetCounters(Val workItemWorkspace) {
  runInOneThread([&] {
    for (int counter : {kArrivals, kTickets})
      storeWord(0, workItemWorkspace, counter);
  });
}

/// Together with a barrier, one thread's fence orders the memory accesses of the entire block.
static void createFence(Builder &b) {
  createInlineAsm(b, nullptr, "fence.acq_rel.gpu;", "~{memory}", {});
}

Val EntryBuilder::arrive(Val workItemWorkspace) {
  createFence(b);
  return addToWord(1, workItemWorkspace, +kArrivals);
}

Val EntryBuilder::arriveAndTestLast(Val workItemWorkspace, Val last) {
  Val isLast = isEqual(arrive(workItemWorkspace), last);
  b.createIf(isLast, [&] { createFence(b); });
  return isLast.to(b.getI32Type());
}

void EntryBuilder::awaitArrivals(Val workItemWorkspace, Val count) {
  constexpr int kNanoseconds = 200;
  b.createWhile(
      {}, [&](const Vals &) { return addToWord(0, workItemWorkspace, +kArrivals) < count; },
      [&](const Vals &) {
        b.create<NVVM::NanosleepOp>(b.i32(kNanoseconds));
        return Vals{};
      });
  createFence(b);
}

void EntryBuilder::runEpilogue(func::FuncOp epilogue, const PhaseContext &context, Val isLast,
                               bool isFinal) {
  Val workItemWorkspace = b(context.workspace);
  b.createIf(isLast > 0, [&] {
    callPhase(b, epilogue, words, context);
    if (isFinal)
      resetCounters(workItemWorkspace);
    else
      runInOneThread([&] { arrive(workItemWorkspace); });
  });
}

} // namespace mlir::readkv
