#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ptxsim {

/// A PTX fundamental type.
struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, BFloat, Predicate };

  Kind kind;
  uint8_t bits;        ///< The width of the whole value, so 32 for f16x2.
  bool packed = false; ///< Two values of half the width.

  bool operator==(const Type &) const = default;
  int bytes() const { return bits / 8; }
  bool isInteger() const { return kind <= Signed && !packed; }
  bool isFloat() const { return kind == Float || kind == BFloat; }
  bool isHalf() const { return isFloat() && element().bits == 16; }
  Type element() const { return {kind, static_cast<uint8_t>(bits >> packed)}; }

  /// `name` has no leading dot.
  static std::optional<Type> parse(std::string_view name);
};

inline constexpr Type kPred{Type::Predicate, 1};
inline constexpr Type kB16{Type::Bits, 16};
inline constexpr Type kB32{Type::Bits, 32};
inline constexpr Type kB64{Type::Bits, 64};
inline constexpr Type kF32{Type::Float, 32};
inline constexpr Type kF64{Type::Float, 64};

enum class Space : uint8_t { Generic, Global, Const, Shared, Local, Param };

/// `name` has no leading dot.
std::optional<Space> parseSpace(std::string_view name);
std::string_view getSpaceName(Space space);

} // namespace ptxsim
