#include "program/Kernel.h"

namespace ptxsim {
namespace {

using Position = const ThreadPosition &;

template <int Axis>
uint32_t getThreadIndex(Position p) {
  return delinearize(p.thread, p.blockShape)[Axis];
}
template <Dim3 ThreadPosition::*Field, int Axis>
uint32_t getComponent(Position p) {
  return (p.*Field)[Axis];
}
uint32_t getLaneIndex(Position p) { return p.thread % kWarpSize; }
uint32_t getLaneMaskEq(Position p) { return 1U << getLaneIndex(p); }
uint32_t getLaneMaskLt(Position p) { return getLaneMaskEq(p) - 1; }

constexpr SpecialRegister kSpecialRegisters[] = {
    {"%tid.x", getThreadIndex<0>},
    {"%tid.y", getThreadIndex<1>},
    {"%tid.z", getThreadIndex<2>},
    {"%ntid.x", getComponent<&ThreadPosition::blockShape, 0>},
    {"%ntid.y", getComponent<&ThreadPosition::blockShape, 1>},
    {"%ntid.z", getComponent<&ThreadPosition::blockShape, 2>},
    {"%ctaid.x", getComponent<&ThreadPosition::block, 0>, true},
    {"%ctaid.y", getComponent<&ThreadPosition::block, 1>, true},
    {"%ctaid.z", getComponent<&ThreadPosition::block, 2>, true},
    {"%nctaid.x", getComponent<&ThreadPosition::grid, 0>},
    {"%nctaid.y", getComponent<&ThreadPosition::grid, 1>},
    {"%nctaid.z", getComponent<&ThreadPosition::grid, 2>},
    {"%laneid", getLaneIndex},
    {"%warpid", [](Position p) { return p.thread / kWarpSize; }},
    {"%lanemask_eq", getLaneMaskEq},
    {"%lanemask_lt", getLaneMaskLt},
    {"%lanemask_le", [](Position p) { return getLaneMaskLt(p) | getLaneMaskEq(p); }},
    {"%lanemask_ge", [](Position p) { return ~getLaneMaskLt(p); }},
    {"%lanemask_gt", [](Position p) { return ~(getLaneMaskLt(p) | getLaneMaskEq(p)); }},
    {"%dynamic_smem_size", [](Position p) { return p.dynamicSharedBytes; }},
    {"WARP_SZ", [](Position) { return uint32_t{kWarpSize}; }},
};

} // namespace

const SpecialRegister *findSpecialRegister(std::string_view name) {
  for (const SpecialRegister &special : kSpecialRegisters)
    if (special.name == name)
      return &special;
  return nullptr;
}

Dim3 delinearize(uint64_t index, const Dim3 &extent) {
  return {static_cast<uint32_t>(index % extent[0]),
          static_cast<uint32_t>(index / extent[0] % extent[1]),
          static_cast<uint32_t>(index / extent[0] / extent[1])};
}

} // namespace ptxsim
