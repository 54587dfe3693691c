// The layout of a tensor in a buffer, and loops over it for subgroups and lanes.
#ifndef READKV_TRANSFORMS_SUPPORT_TILES_H
#define READKV_TRANSFORMS_SUPPORT_TILES_H

#include "Support/Builder.h"

namespace mlir::readkv {

/// The live indices along one dimension of a tile.
struct Extent {
  /// `size` is static, or `kTokens` for the tile of the enclosing `readkv.splits`.
  static Extent get(Builder &b, int64_t size);
  static Extent getRange(Val begin, Val end);
  /// The splits of the work item.
  static Extent forSplits(Builder &b);

  /// The token's position, or the row or column, that a scalar or vector `index` stands for.
  Val getPosition(Val index) const;
  /// The first index whose position is at least `position`.
  Val findIndex(Val position) const;

  /// The same extent, traversed in the widest vectors that divide its capacity.
  Extent widen() const;

  /// The indices in the vector that starts at `chunk`, and which of them are live.
  Val getIndices(Val chunk) const { return chunk + chunk.getBuilder().iota(width); }
  Val getMask(Val chunk) const;
  /// `values` with `otherwise` at the dead indices.
  Val selectLive(Val chunk, Val values, Operand otherwise) const;
  Val splat(Val value) const { return value.getBuilder().splat(value, width); }
  /// The start of the first vector that overlaps the extent.
  Val getFirstChunk() const;
  /// Calls `body` with the start of each such vector, distributed over the subgroups.
  void distributeChunks(function_ref<void(Val)> body) const;
  /// Folds `body` over those vectors, within one job.
  Vals foldChunks(ArrayRef<Val> state, Builder::LoopBody body) const;

  /// `foldChunks` for short bodies, in an order that depends only on the extent. `body` receives
  /// the extent to mask by, so most vectors take an unmasked loop, which is unrolled if the target
  /// batches loads.
  Vals foldUnrolled(ArrayRef<Val> state, function_ref<Vals(const Extent &, Val, Vals)> body) const;

  Val begin, end;
  Val origin; ///< The position of index 0: a token's position, or 0.
  int64_t capacity;
  bool hasFullMasks;          ///< Whether every mask is known to be full.
  int64_t width;              ///< Of the vectors.
  bool isInterleaved = false; ///< Whether other splits' pages lie between those of this tile.
};

/// Calls `body` with each live row and the start of each vector in it, distributed over the
/// subgroups.
void distributeChunks(const Extent &rows, const Extent &columns, function_ref<void(Val, Val)> body);

/// Folds `body` over the work item's splits in order, within one job. If the target batches loads,
/// the loop is unrolled by `batch`. The last batch is padded with the last split, with `isLive`
/// false.
Vals foldSplits(Builder &b, int batch, ArrayRef<Val> state,
                function_ref<Vals(Val split, Val isLive, Vals)> body);

/// A matrix in a buffer, or for a stacked tensor, one matrix for each split. Rows are padded to
/// whole vectors, so a vector may be loaded or stored at any chunk of a live row.
class Tile {
public:
  /// The buffer of an operand.
  static Tile get(Builder &b, Value tensor);
  /// A new buffer for a result.
  static Tile create(Builder &b, Type tensorType);
  /// The buffer as a tensor.
  Value getTensor() const;
  RankedTensorType getType() const { return type; }

  /// Loads the vector at a chunk, or a scalar if the tile has one column.
  Val load(Operand row, Operand column) const;
  void store(Val value, Operand row, Operand column) const;
  /// The same tile, loaded and stored in the vectors of `getColumns().widen()`.
  Tile widen() const;
  Val getOffset(Operand row, Operand column) const;
  Val getOffset(Operand split, Operand row, Operand column) const;
  bool isColumn() const { return matrix.getDimSize(1) == 1; }
  Extent getRows() const { return Extent::get(buffer.getBuilder(), matrix.getDimSize(0)); }
  Extent getColumns() const;

  Val buffer;
  int64_t rowStride;
  int64_t splitStride; ///< Also the size of one matrix.

private:
  Tile(Builder &b, Type tensorType);

  RankedTensorType type, matrix;
  int64_t width;
};

/// Replaces a buffer inside `readkv.splits` or a `per_split` phase by a slice of a new `per_split`
/// buffer, which is returned.
BufferOp hoistFromSplits(BufferOp buffer);

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_SUPPORT_TILES_H
