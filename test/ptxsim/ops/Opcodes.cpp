#include "ops/Opcodes.h"

namespace ptxsim {
namespace {

using OpcodeIndex = std::unordered_map<std::string_view, void (*)(Decoder &)>;

OpcodeIndex buildOpcodeIndex(std::initializer_list<std::span<const Opcode>> groups) {
  OpcodeIndex index;
  for (const std::span<const Opcode> group : groups)
    for (const Opcode &opcode : group)
      index.emplace(opcode.name, opcode.decode);
  return index;
}

} // namespace

void decodeOpcode(Decoder &decoder) {
  static const OpcodeIndex floats = buildOpcodeIndex({getFloatOpcodes()});
  static const OpcodeIndex others = buildOpcodeIndex(
      {getIntegerOpcodes(), getBitOpcodes(), getCompareOpcodes(), getConvertOpcodes(),
       getMoveOpcodes(), getMemoryOpcodes(), getAtomicOpcodes(), getAsyncCopyOpcodes(),
       getCollectiveOpcodes(), getMatrixOpcodes(), getControlOpcodes()});

  const bool isFloat = floats.contains(decoder.getOpcode()) && decoder.peekType().isFloat();
  const OpcodeIndex &index = isFloat ? floats : others;
  const auto found = index.find(decoder.getOpcode());
  if (found == index.end())
    decoder.reject("unsupported instruction");
  found->second(decoder);
}

} // namespace ptxsim
