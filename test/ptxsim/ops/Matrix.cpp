// mma.sync and ldmatrix. Both treat a register across the warp as a tile of 8 rows by 4 words: lane
// 4r + c holds word c of row r. A word is four 8-bit or two 16-bit elements adjacent along k.
// Floating-point sums are rounded in another order than on a GPU, so the last bits differ.
#include "machine/Addressing.h"
#include "ops/Formats.h"
#include "ops/Opcodes.h"

#include <cstring>

namespace ptxsim {
namespace {

constexpr int kTileRows = 8;
constexpr int kTileWords = 4;
constexpr int kTileRowBytes = 16;
constexpr int kN = 8;

// The inputs of mma: four tiles of A, two of B and four registers of C.
constexpr int kFirstB = 4;
constexpr int kFirstC = 6;

void requireWholeWarp(LaneMask active) {
  if (active != kAllLanes)
    throw Fault(Status::IllegalInstruction, getFirstLane(active),
                "a matrix instruction needs all 32 lanes");
}

void takeWholeWarp(Decoder &d) {
  d.require("sync");
  d.require("aligned");
  d.addLiteralInput(kAllLanes);
  d.instruction.flow = Flow::Collective;
}

/// A row of the product, which the host keeps in one register.
using Columns = float __attribute__((vector_size(kN * sizeof(float))));

/// Sets D from C and A B. `widen(operand, word, i)` returns the value of a word's element i. Bytes
/// are also multiplied as floats: a sum of 32 of their products is below 2^24, so it is exact.
template <int PerWord, class Widen, class Accumulate>
void multiplyTiles(const Instruction &instruction, Warp &warp, LaneMask active, Widen widen,
                   Accumulate accumulate) {
  requireWholeWarp(active);
  // A's tiles are ordered by row first, then by k.
  float a[kFirstB][PerWord][kWarpSize];
  for (int tile = 0; tile < kFirstB; ++tile)
    for (int i = 0; i < PerWord; ++i)
      for (int lane = 0; lane < kWarpSize; ++lane)
        a[tile][i][lane] = widen(0, warp.getInput(instruction, tile)[lane], i);

  Columns b[2][PerWord][kTileWords];
  for (int tile = 0; tile < 2; ++tile) {
    VectorRegister byColumn;
    for (int lane = 0; lane < kWarpSize; ++lane)
      byColumn[lane] =
          warp.getInput(instruction, kFirstB + tile)[lane % kN * kTileWords + lane / kN];
    for (int i = 0; i < PerWord; ++i) {
      float values[kWarpSize];
      for (int lane = 0; lane < kWarpSize; ++lane)
        values[lane] = widen(1, byColumn[lane], i);
      std::memcpy(b[tile][i], values, sizeof values);
    }
  }

  // Registers 0 and 1 of D hold the even and odd columns of the upper rows, 2 and 3 the lower.
  VectorRegister result[4];
  for (int half = 0; half < 2; ++half) {
    Columns sums[kTileRows] = {};
    for (int tile = 0; tile < 2; ++tile)
      for (int i = 0; i < PerWord; ++i)
        for (int word = 0; word < kTileWords; ++word)
#pragma GCC unroll 8
          for (int row = 0; row < kTileRows; ++row)
            sums[row] += a[2 * tile + half][i][row * kTileWords + word] * b[tile][i][word];
    float product[kWarpSize][2];
    std::memcpy(product, sums, sizeof product);
    for (int lane = 0; lane < kWarpSize; ++lane)
      for (int odd = 0; odd < 2; ++odd)
        result[2 * half + odd][lane] = accumulate(
            warp.getInput(instruction, kFirstC + 2 * half + odd)[lane], product[lane][odd]);
  }
  for (int i = 0; i < 4; ++i)
    warp.setOutput(instruction, i, result[i], kAllLanes);
}

/// Mode::table has a bit for each of A and B that is signed.
void multiplyBytes(const Instruction &instruction, Warp &warp, LaneMask active) {
  const Mode mode = instruction.mode;
  const auto widen = [mode](int operand, uint32_t word, int i) {
    const int sign = mode.table >> operand & 1 ? 0x80 : 0;
    return static_cast<float>((static_cast<int>(word >> 8 * i & 0xff) ^ sign) - sign);
  };
  multiplyTiles<4>(instruction, warp, active, widen, [mode](int32_t c, float product) {
    const auto sum = static_cast<int32_t>(product);
    const bool overflows = ((c + sum) ^ c) < 0 && (c ^ sum) >= 0;
    return mode.finite && overflows ? c < 0 ? INT32_MIN : INT32_MAX : c + sum;
  });
}

template <class Format>
void multiplyHalves(const Instruction &instruction, Warp &warp, LaneMask active) {
  const auto widen = [](int, uint32_t word, int i) { return Format::toFloat(word >> 16 * i); };
  multiplyTiles<2>(instruction, warp, active, widen, [](uint32_t c, float product) {
    return std::bit_cast<uint32_t>(std::bit_cast<float>(c) + product);
  });
}

void decodeMultiply(Decoder &d) {
  const bool bytes = d.requireOneOf({"m16n8k16", "m16n8k32"}) == 1;
  d.require("row");
  d.require("col");
  const Type result = d.takeType(), a = d.takeType(), b = d.takeType(), addend = d.takeType();
  if (bytes) {
    if (result != Type{Type::Signed, 32} || a.bits != 8 || b.bits != 8)
      d.rejectType();
    d.instruction.mode.finite = d.takeModifier("satfinite");
    d.instruction.mode.table = (a.kind == Type::Signed) | (b.kind == Type::Signed) << 1;
    d.instruction.execute = multiplyBytes;
  } else {
    if (result != kF32 || !a.isHalf() || a != b)
      d.rejectType();
    d.instruction.execute = a.kind == Type::Float ? multiplyHalves<Half> : multiplyHalves<BFloat>;
  }
  if (addend != result)
    d.rejectType();

  for (const Decoder::Operand &operand : d.takeVector(4))
    d.addOutput(operand, result);
  for (const auto &[count, type] : {std::pair(4, kB32), {2, kB32}, {4, addend}})
    for (const Decoder::Operand &operand : d.takeVector(count))
      d.addInput(operand, type);
  takeWholeWarp(d);
}

/// Lane 8t + r supplies the address of row r of tile t. Mode::operation is set for .trans.
void loadMatrix(const Instruction &instruction, Warp &warp, LaneMask active) {
  requireWholeWarp(active);
  const LaneMask addressing = kAllLanes >> (kWarpSize - kTileRows * instruction.outputCount);
  const ResolvedAccess resolved(instruction, warp, addressing,
                                {instruction.access.space, Direction::Load, kTileRowBytes});
  if (const LaneMask outside = addressing & ~resolved.getSharedRequest().lanes)
    throw Fault(Status::IllegalAddress, getFirstLane(outside), "ldmatrix outside shared memory");
  warp.block->sharedRaceDetector.recordRead(resolved.getSharedRequest());
  // No lane continues until all have read, so later stores by any lane are ordered after the reads.
  warp.block->sharedRaceDetector.recordWarpBarrier(warp.firstThread, kAllLanes);

  for (int tile = 0; tile < instruction.outputCount; ++tile) {
    uint16_t elements[kTileRows][kTileRows];
    for (int row = 0; row < kTileRows; ++row)
      std::memcpy(elements[row], resolved.getPointer(kTileRows * tile + row), kTileRowBytes);
    if (instruction.mode.operation)
      for (int row = 0; row < kTileRows; ++row)
        for (int column = 0; column < row; ++column)
          std::swap(elements[row][column], elements[column][row]);
    std::memcpy(warp.registers[instruction.outputs[tile]].data(), elements, sizeof elements);
  }
}

void decodeLoadMatrix(Decoder &d) {
  Instruction &instruction = d.instruction;
  d.require("m8n8");
  d.require("b16");
  instruction.mode.operation = d.takeModifier("trans");
  instruction.access.space = d.takeSpace();
  for (const Decoder::Operand &operand : d.takeVector(1 << d.requireOneOf({"x1", "x2", "x4"})))
    d.addOutput(operand, kB32);
  instruction.offsets[0] = d.takeAddress(instruction.access.space);
  instruction.execute = loadMatrix;
  takeWholeWarp(d);
}

constexpr Opcode kOpcodes[] = {{"mma", decodeMultiply}, {"ldmatrix", decodeLoadMatrix}};

} // namespace

std::span<const Opcode> getMatrixOpcodes() { return kOpcodes; }

} // namespace ptxsim
