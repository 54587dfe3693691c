#ifndef READKV_TRANSFORMS_CPU_PREFETCHQUEUE_H
#define READKV_TRANSFORMS_CPU_PREFETCHQUEUE_H

#include "Support/Tiles.h"
#include "readkv/Dialect/PageLayout.h"

namespace mlir::readkv {

/// The number of list entries beyond the current item that a loop may read.
constexpr int kCPULookAhead = 32;
constexpr int kLineBytes = 64;

/// A queue of cache lines, which loops prefetch a few at a time. A CPU drops prefetches that are
/// issued in a burst, and memory should stay busy during the multiplication.
class PrefetchQueue {
public:
  PrefetchQueue(Builder &b, ValueRange buffers) : buffers{buffers[0], buffers[1]}, b(b) {}

  /// The number of i64 elements in a list of lines for all digits of `capacity` items.
  static int64_t getListSize(const PageLayout &layout, int64_t capacity);
  /// Lists the lines of a depth list's planes. `bounds` is as for `readkv.stream`.
  static void listLines(Val lines, const PageLayout &layout, Val addresses, Val bounds, int bits);
  /// The same for the uniform code, ordered by digit. If many of `items` need a digit, it is listed
  /// for all of them, in address order.
  static void listLinesByDigit(Val lines, const PageLayout &layout, Val addresses, Val bounds,
                               const Extent &items, function_ref<Val(Val)> getAddress);
  /// Lists the lines of uniform keys that `depths` need, except those that `knownDepths` need.
  static void listKeyLines(Val lines, const PageLayout &layout, Val depths, Val knownDepths);
  static Val allocateState(Builder &b);
  /// Creates a queue with new state over `lines`, which other threads may share.
  static PrefetchQueue start(Val lines);

  /// Restarts from the first line, with addresses relative to `base`.
  void restart(Val base) const;
  /// Prefetches the next `lines` lines.
  void fetch(Value pagePool, int lines) const;
  /// Prefetches as many lines as memory can deliver in about `cycles`.
  void advance(Value pagePool, int cycles) const;
  /// Prefetches single lines at a constant rate in a loop whose iterations take `cycles`. Unlike a
  /// burst, this does not stall the loop.
  void advanceInLoop(Value pagePool, Val iteration, int cycles) const;

  /// The lines and the state.
  std::array<Value, 2> buffers;

private:
  Builder &b;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_CPU_PREFETCHQUEUE_H
