// Branches, barriers and thread exit. The scheduler implements most of them, according to Flow.
#include "machine/Block.h"
#include "ops/Opcodes.h"

namespace ptxsim {
namespace {

void decodeBranch(Decoder &d) {
  d.takeModifier("uni");
  if (d.getOpcode() == "brx") {
    d.require("idx");
    d.takeInput(kB32);
  }
  d.takeBranchTargets();
  d.instruction.flow = Flow::Branch;
}

void decodeExit(Decoder &d) {
  d.takeModifier("uni");
  d.instruction.flow = Flow::Exit;
}

void decodeTrap(Decoder &d) {
  d.instruction.execute = [](const Instruction &, Warp &, LaneMask active) {
    throw Fault(Status::LaunchFailed, getFirstLane(active), "trap");
  };
}

void decodeWarpBarrier(Decoder &d) {
  d.require("sync");
  d.takeInput(kB32);
  d.instruction.flow = Flow::WarpBarrier;
  d.instruction.execute = [](const Instruction &, Warp &warp, LaneMask lanes) {
    warp.block->sharedRaceDetector.recordWarpBarrier(warp.firstThread, lanes);
  };
}

void writeBarrierVote(const Instruction &instruction, Warp &warp, LaneMask active) {
  const auto [threadCount, trueCount] = warp.block->barrierVote;
  const uint32_t results[] = {trueCount, trueCount == threadCount, trueCount != 0};
  VectorRegister reg;
  reg.fill(results[instruction.mode.operation]);
  warp.setOutput(instruction, 0, reg, active);
}

void decodeBarrier(Decoder &d) {
  if (d.takeModifier("warp"))
    return decodeWarpBarrier(d);
  Instruction &instruction = d.instruction;
  d.takeModifier("cta");
  instruction.flow = Flow::BlockBarrier;
  instruction.mode.aligned = d.getOpcode() == "bar" || d.takeModifier("aligned");
  const bool reduces = d.requireOneOf({"sync", "red"}) == 1;
  instruction.execute = reduces ? writeBarrierVote : doNothing;
  if (reduces) {
    instruction.mode.operation = d.requireOneOf({"popc", "and", "or"});
    d.takeOutput(d.requireOneOf({"u32", "pred"}) == 0 ? kB32 : kPred);
  }
  d.takeInput(kB32);
  d.getRemainingOperandCount() > size_t{reduces} ? d.takeInput(kB32) : d.addLiteralInput(0);
  reduces ? d.takePredicateInput() : d.addLiteralInput(0);
}

/// Launches never overlap, so the previous grid has always finished and a missing wait is not
/// detected. test/python/test_ptx.py therefore checks for the wait in the PTX text.
void decodeGridDependency(Decoder &d) {
  d.requireTarget(90);
  d.requireOneOf({"wait", "launch_dependents"});
  d.instruction.execute = doNothing;
}

void decodeSleep(Decoder &d) {
  d.require("u32");
  d.takeInput(kB32);
  d.instruction.execute = doNothing;
}

constexpr Opcode kOpcodes[] = {
    {"bra", decodeBranch},      {"brx", decodeBranch},
    {"ret", decodeExit},        {"exit", decodeExit},
    {"trap", decodeTrap},       {"bar", decodeBarrier},
    {"barrier", decodeBarrier}, {"griddepcontrol", decodeGridDependency},
    {"nanosleep", decodeSleep},
};

} // namespace

std::span<const Opcode> getControlOpcodes() { return kOpcodes; }

} // namespace ptxsim
