// Products with the keys of a few tokens, which are gathered and multiplied in float32.
#ifndef READKV_TRANSFORMS_SUPPORT_TOKENKEYS_H
#define READKV_TRANSFORMS_SUPPORT_TOKENKEYS_H

#include "Support/Arrays.h"

namespace mlir::readkv {

/// Stores the products of `weights` with the keys of `tokens`, read to `depths`, or to the stored
/// depth if that is null. Token index i maps to column `i - firstIndex` of `dots`. Indices and
/// positions must be equal modulo 4.
void multiplyTokenKeys(Builder &b, const Pages &pages, CodeAttr code, const Tile &weights,
                       Value depths, const Extent &tokens, const Tile &dots, Val firstIndex);

/// Overwrites the `dots` of the `latest` tokens of `op`, if any, with full-depth products.
void multiplyLatestKeys(Builder &b, PrefixDotOp op, const Pages &pages, const Tile &dots);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_TOKENKEYS_H
