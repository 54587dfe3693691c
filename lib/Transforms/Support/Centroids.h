#ifndef READKV_TRANSFORMS_SUPPORT_CENTROIDS_H
#define READKV_TRANSFORMS_SUPPORT_CENTROIDS_H

#include "Support/Builder.h"

namespace mlir::readkv {

/// The float32 centroids of `prefixes` of `depth` bits. Either may be a vector.
Val dequantizePrefixes(CodeAttr code, Val prefixes, Val depth);

/// The stored depth of item `item` of `itemCount`. `item` may be a vector.
Val getStoredDepth(CodeAttr code, int itemCount, Val item);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_CENTROIDS_H
