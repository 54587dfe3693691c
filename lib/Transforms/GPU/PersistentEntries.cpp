// The splits of all work items are numbered in order, and a fixed grid of blocks takes those
// numbers as tickets. That balances ragged batches, and the grid does not depend on the maximum
// sequence length.
//
// A split's results stay in a ring buffer until its work item's last block has merged them. Tickets
// are issued in order, so a block that needs a slice of the ring buffer waits only for running
// blocks.
#include "GPU/Entries.h"
#include "GPU/EntryBuilder.h"
#include "Support/Rewrite.h"

#include "llvm/Support/SaveAndRestore.h"

namespace mlir::readkv {

static Val getWorkItemWorkspace(EntryBuilder &entry, Val workItem) {
  Builder &b = entry.b;
  return entry.advance(entry.workspace, b.getI8Type(),
                       workItem.to(b.getI64Type()) * b.launch.getWorkItemBytes());
}

/// The ring buffer follows the workspaces of all work items.
static PhaseContext getContext(EntryBuilder &entry, Val workItem, Val split, Val firstTicket) {
  return {entry.first + workItem,
          split,
          entry.splits,
          firstTicket % entry.splits,
          getWorkItemWorkspace(entry, workItem),
          getWorkItemWorkspace(entry, entry.workItemCount),
          entry.scratch};
}

/// Block 0 builds the index, and each other block runs the first phase of a work item.
static void buildWorkItemEntry(func::FuncOp phase, func::FuncOp splitCounter,
                               LLVM::GlobalOp sharedMemory) {
  EntryBuilder entry(phase, sharedMemory, getBlockThreads(Builder(phase)));
  Builder &b = entry.b;
  Val workItem = b.make<NVVM::BlockIdXOp>(b.getI32Type()) - 1;
  b.createIf(
      workItem < 0,
      [&] {
        entry.buildIndex(splitCounter, entry.first, b.i32(std::numeric_limits<int32_t>::max()));
        entry.runInOneThread([&] { entry.storeWord(0, entry.index, entry.workItemCount + 1); });
      },
      [&] {
        PhaseContext context = getContext(entry, workItem, b.i32(0), b.i32(0));
        entry.resetCounters(b(context.workspace));
        callPhase(b, phase, entry.words, context);
      });
  entry.markEntry(phase);
}

namespace {
/// `kRingOwner` is the work item that used the ticket's slice of the ring buffer last, or -1.
enum WorkField { kWorkItem, kTicket, kFirstTicket, kRingOwner, kWorkFieldCount };
} // namespace

/// The last warp takes a ticket and publishes its `WorkField`s, with a work item of -1 at the end.
static void takeTicket(EntryBuilder &entry) {
  Builder &b = entry.b;
  b.createIf(getThreadId(b) >= getBlockThreads(b) - kWarpSize, [&] {
    Val ticketCount = entry.loadWord(entry.index, entry.workItemCount);
    Val isFirstLane = isEqual(getLaneId(b), 0);
    Val taken = b.createIfElse(
        isFirstLane, [&] { return entry.addToWord(1, entry.index, entry.workItemCount + 1); },
        [&] { return b.i32(0); });
    Val ticket = shuffle(b, NVVM::ShflKind::idx, taken, 0), hasWork = ticket < ticketCount;
    Val workItem = entry.findWorkItem(ticket), firstTicket = entry.loadWord(entry.index, workItem);
    Val ringOwner = b.createIfElse(
        hasWork & (ticket >= entry.splits),
        [&] { return entry.findWorkItem(ticket - entry.splits); }, [&] { return b.i32(-1); });
    b.createIf(isFirstLane, [&] {
      entry.publish(0, {select(hasWork, workItem, -1), ticket, firstTicket, ringOwner});
    });
  });
}

/// Waits until the splits of `owner` have been merged.
static void awaitRingSlice(EntryBuilder &entry, Val owner) {
  Builder &b = entry.b;
  b.createIf(owner >= 0, [&] {
    entry.runInOneThread([&] {
      Val splitCount = entry.loadWord(entry.index, owner + 1) - entry.loadWord(entry.index, owner);
      entry.awaitArrivals(getWorkItemWorkspace(entry, owner), splitCount + 1);
    });
    b.create<NVVM::Barrier0Op>();
  });
}

/// Prevents LLVM from hoisting the values derived from the thread index out of the loop over
/// tickets, which would keep them in registers throughout.
static void readThreadIdOnEachCall(func::FuncOp phase) {
  if (phase.isExternal())
    return;
  Builder b(&phase.front().front());
  auto read = cast<LLVM::InlineAsmOp>(
      createInlineAsm(b, b.getI32Type(), "mov.u32 $0, %tid.x;", "=r", {}).getDefiningOp());
  read.setHasSideEffects(true);
  Val thread = b(read.getRes());
  b.create<LLVM::AssumeOp>(isInRange(thread, getBlockThreads(b)));
  phase.walk([&](NVVM::ThreadIdXOp op) { replaceOp(op, thread); });
}

/// `value`, which LLVM must treat as a function of `loopValue`, for the same reason.
static Val readOnEachIteration(Val value, Val loopValue) {
  Builder &b = loopValue.getBuilder();
  if (!value.getType().isInteger())
    return value;
  Value word = value.to(b.getI64Type());
  return b(createInlineAsm(b, word.getType(), "mov.b64 $0, $1;", "=l,l,r", {word, loopValue}))
      .to(value.getType());
}

static void buildSplitEntry(func::FuncOp phase, func::FuncOp epilogue,
                            LLVM::GlobalOp sharedMemory) {
  readThreadIdOnEachCall(phase);
  readThreadIdOnEachCall(epilogue);
  EntryBuilder entry(phase, sharedMemory, getBlockThreads(Builder(phase)));
  Builder &b = entry.b;
  Val ticketCount = entry.loadWord(entry.index, entry.workItemCount);
  // Consecutive blocks start on different SMs, so a few tickets do not crowd onto one.
  b.createIf(b.make<NVVM::BlockIdXOp>(b.getI32Type()) < ticketCount, [&] {
    takeTicket(entry);
    b.createWhile(
        entry.receive(kWorkFieldCount), [](Vals work) { return work[kWorkItem] >= 0; },
        [&](Vals work) {
          auto reread = [&](Value value) { return readOnEachIteration(b(value), work[kTicket]); };
          auto words = llvm::to_vector_of<Value>(llvm::map_range(entry.words, reread));
          llvm::SaveAndRestore loopWords(entry.words, ValueRange(words));
          llvm::SaveAndRestore loopSplits(entry.splits, reread(entry.splits));
          llvm::SaveAndRestore loopCount(entry.workItemCount, reread(entry.workItemCount));
          awaitRingSlice(entry, work[kRingOwner]);
          PhaseContext context = getContext(entry, work[kWorkItem],
                                            work[kTicket] - work[kFirstTicket], work[kFirstTicket]);
          Val splitCount = callPhase(b, phase, entry.words, context);
          // The arrival and the next ticket wait for memory at the same time, in different warps.
          takeTicket(entry);
          entry.runInOneThread([&] {
            entry.publish(kWorkFieldCount,
                          entry.arriveAndTestLast(b(context.workspace), splitCount - 1));
          });
          Vals next = entry.receive(kWorkFieldCount + 1);
          entry.runEpilogue(epilogue, context, next.pop_back_val(), /*isFinal=*/false);
          return next;
        });
  });
  entry.markEntry({phase, epilogue});
}

void buildPersistentEntries(ArrayRef<func::FuncOp> phases, func::FuncOp splitCounter,
                            LLVM::GlobalOp sharedMemory) {
  buildWorkItemEntry(phases[0], splitCounter, sharedMemory);
  buildSplitEntry(phases[1], phases[2], sharedMemory);
}

} // namespace mlir::readkv
