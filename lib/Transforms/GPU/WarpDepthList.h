#ifndef READKV_TRANSFORMS_GPU_WARPDEPTHLIST_H
#define READKV_TRANSFORMS_GPU_WARPDEPTHLIST_H

#include "Support/DepthList.h"

namespace mlir::readkv {

/// A depth list for MMAs: heads are multiplied in blocks, and 16-bit weights are float16.
class WarpDepthList : public DepthList {
public:
  WarpDepthList(Builder &b, const DepthListSpec &spec)
      : DepthList(b, spec, llvm::divideCeil(spec.heads, b.schedule.getHeadBlock()),
                  b.getF16Type()) {}

private:
  /// The addresses are computed after the weights are packed, since shared memory cannot hold the
  /// buffers of both steps. One vector after the list is filled with a valid address.
  void finishLoads(const Extent &extent) override {
    int64_t lookAhead = b.schedule.getFetchSteps() * getWorkerCount() * b.schedule.getStepItems();
    addresses = allocate(std::max(capacity + b.getWideVectorSize(), maxLength + lookAhead),
                         getAddressType());
    std::function<Val(Val)> getAddress = buildAddressing(extent);
    Val length = b.load(bounds, depthCount);
    Extent list = Extent::getRange(b.i32(0), length).widen(), padded = list;
    padded.end = select(length > 0, length + list.width, 0);
    padded.distributeChunks([&](Val chunk) {
      Val item = list.selectLive(chunk, b.loadVector(items, chunk, list.width), extent.begin);
      b.store(getAddress(item), addresses, chunk);
    });
  }
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_GPU_WARPDEPTHLIST_H
