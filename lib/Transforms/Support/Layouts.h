#ifndef READKV_TRANSFORMS_SUPPORT_LAYOUTS_H
#define READKV_TRANSFORMS_SUPPORT_LAYOUTS_H

#include "Support/Backend.h"

namespace mlir::readkv {

/// The page layout that the passes for `target` expect `cache` to have.
inline LayoutAttr selectLayout(TargetAttr target, CacheType cache) {
  if (!cache.isUniform())
    return findBackend(target.getChip())->selectLloydLayout(target, cache);
  // One digit of a key channel fills a 32-byte sector. All targets share this layout.
  return LayoutAttr::get(target.getContext(), /*pageTokens=*/128, /*valueDigit=*/2,
                         /*itemMajor=*/false, /*blocks=*/1, /*swizzle=*/1);
}

/// Reports an error on `op` unless `cache` has that layout.
inline LogicalResult verifyLayout(Operation *op, TargetAttr target, CacheType cache) {
  LayoutAttr expected = selectLayout(target, cache);
  if (cache.getLayout() == expected)
    return success();
  return op->emitOpError() << "has the layout " << cache.getLayout() << ", but this target needs "
                           << expected;
}

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_LAYOUTS_H
