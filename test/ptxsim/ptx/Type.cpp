#include "ptx/Type.h"

#include <array>
#include <utility>

namespace ptxsim {
namespace {

constexpr std::pair<std::string_view, Type> kTypes[] = {
    {"b8", {Type::Bits, 8}},
    {"b16", kB16},
    {"b32", kB32},
    {"b64", kB64},
    {"u8", {Type::Unsigned, 8}},
    {"u16", {Type::Unsigned, 16}},
    {"u32", {Type::Unsigned, 32}},
    {"u64", {Type::Unsigned, 64}},
    {"s8", {Type::Signed, 8}},
    {"s16", {Type::Signed, 16}},
    {"s32", {Type::Signed, 32}},
    {"s64", {Type::Signed, 64}},
    {"f16", {Type::Float, 16}},
    {"f16x2", {Type::Float, 32, true}},
    {"bf16", {Type::BFloat, 16}},
    {"bf16x2", {Type::BFloat, 32, true}},
    {"f32", kF32},
    {"f32x2", {Type::Float, 64, true}},
    {"u16x2", {Type::Unsigned, 32, true}},
    {"s16x2", {Type::Signed, 32, true}},
    {"f64", kF64},
    {"pred", kPred},
};

constexpr std::array<std::string_view, 6> kSpaceNames = {"generic", "global", "const",
                                                         "shared",  "local",  "param"};

} // namespace

std::optional<Type> Type::parse(std::string_view name) {
  for (const auto &[spelling, type] : kTypes)
    if (spelling == name)
      return type;
  return std::nullopt;
}

std::optional<Space> parseSpace(std::string_view name) {
  if (name == "shared::cta")
    return Space::Shared;
  for (size_t i = 1; i < kSpaceNames.size(); ++i)
    if (kSpaceNames[i] == name)
      return static_cast<Space>(i);
  return std::nullopt;
}

std::string_view getSpaceName(Space space) { return kSpaceNames[static_cast<size_t>(space)]; }

} // namespace ptxsim
