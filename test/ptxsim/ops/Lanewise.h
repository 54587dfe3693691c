// Creates a warp-wide instruction from a function of one thread's values. The function's signature
// determines the operands' types; a parameter of type Mode receives the instruction's modifiers.
//
// The loop covers all 32 lanes so that the host compiler vectorizes it. A function must therefore
// be safe for arbitrary values in inactive lanes.
#pragma once

#include "machine/Warp.h"
#include "ops/Opcodes.h"

#include <numeric>
#include <type_traits>
#include <utility>

namespace ptxsim {
namespace lanewise_detail {

template <class T>
constexpr int kRegisterCount = std::is_same_v<T, Mode> ? 0
                               : sizeof(T) == 8        ? 2
                                                       : 1;

template <class... Ts>
constexpr int countRegistersBefore(size_t position) {
  constexpr int kCounts[] = {kRegisterCount<Ts>...};
  return std::accumulate(kCounts, kCounts + position, 0);
}

template <class T>
constexpr Type getPtxType() {
  if constexpr (std::is_same_v<T, bool>)
    return kPred;
  else
    return {std::is_floating_point_v<T> ? Type::Float : Type::Bits, 8 * sizeof(T)};
}

template <class T>
struct Input {
  Input(const Instruction &instruction, const Warp &warp, int index)
      : low(warp.getInput(instruction, index)),
        high(warp.getInput(instruction, index + kRegisterCount<T> - 1)) {}

  T operator[](int lane) const {
    if constexpr (sizeof(T) == 8)
      return std::bit_cast<T>(low[lane] | uint64_t{high[lane]} << 32);
    else if constexpr (sizeof(T) == 4)
      return std::bit_cast<T>(low[lane]);
    else
      return static_cast<T>(low[lane]);
  }

  const VectorRegister &low;
  const VectorRegister &high;
};

template <>
struct Input<Mode> {
  Input(const Instruction &instruction, const Warp &, int) : mode(instruction.mode) {}
  Mode operator[](int) const { return mode; }
  Mode mode;
};

template <class Function, class Signature = decltype(&Function::operator())>
struct LanewiseHandler;

template <class Function, class Result, class... Arguments>
struct LanewiseHandler<Function, Result (Function::*)(Arguments...) const> {
  static void execute(const Instruction &instruction, Warp &warp, LaneMask active) {
    [&]<size_t... Index>(std::index_sequence<Index...>) {
      apply(instruction, warp, active,
            Input<Arguments>(
                instruction, warp,
                std::integral_constant<int, countRegistersBefore<Arguments...>(Index)>())...);
    }(std::index_sequence_for<Arguments...>());
  }

  // A call that is not inlined would prevent vectorization.
  [[gnu::flatten]] static void apply(const Instruction &instruction, Warp &warp, LaneMask active,
                                     Input<Arguments>... inputs) {
    VectorRegister low, high;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const Result result = Function()(inputs[lane]...);
      if constexpr (sizeof(Result) == 8) {
        low[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(result));
        high[lane] = std::bit_cast<uint64_t>(result) >> 32;
      } else if constexpr (sizeof(Result) == 4) {
        low[lane] = std::bit_cast<uint32_t>(result);
      } else {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): narrow results are extended by their type.
        low[lane] = result;
      }
    }
    warp.setOutput(instruction, 0, low, active);
    if constexpr (sizeof(Result) == 8)
      warp.setOutput(instruction, 1, high, active);
  }

  static void takeOperands(Decoder &decoder) {
    decoder.takeOutput(getPtxType<Result>());
    ((kRegisterCount<Arguments> ? decoder.takeInput(getPtxType<Arguments>()) : void()), ...);
  }
};

} // namespace lanewise_detail

/// Sets the handler only, for an opcode that takes its own operands.
template <class Function>
void setLanewiseHandler(Decoder &decoder, Function) {
  decoder.instruction.execute = lanewise_detail::LanewiseHandler<Function>::execute;
}

/// Sets the handler and takes the result and one operand for each parameter.
template <class Function>
void decodeLanewise(Decoder &decoder, Function function) {
  setLanewiseHandler(decoder, function);
  lanewise_detail::LanewiseHandler<Function>::takeOperands(decoder);
}

/// For a handler with two 32-bit outputs.
constexpr uint64_t packOutputs(uint32_t first, uint32_t second) {
  return first | uint64_t{second} << 32;
}

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

// These call `visit` with a zero of the C++ type that matches a PTX type, or reject the type.

/// For operations that do not depend on signedness.
template <class Visit>
void dispatchUnsigned(Decoder &decoder, Type type, Visit visit) {
  if (!type.isInteger() || type.bits < 16)
    decoder.rejectType();
  if (type.bits == 16)
    return visit(uint16_t());
  if (type.bits == 32)
    return visit(uint32_t());
  visit(uint64_t());
}

template <class Visit>
void dispatchInteger(Decoder &decoder, Type type, Visit visit) {
  dispatchUnsigned(decoder, type, [&]<class T>(T zero) {
    type.kind == Type::Signed ? visit(std::make_signed_t<T>()) : visit(zero);
  });
}

/// 32 and 64 bits only.
template <class Visit>
void dispatchWord(Decoder &decoder, Type type, Visit visit) {
  dispatchInteger(decoder, type, [&]<class T>(T zero) {
    if constexpr (sizeof(T) >= 4)
      visit(zero);
    else
      decoder.rejectType();
  });
}

} // namespace ptxsim
