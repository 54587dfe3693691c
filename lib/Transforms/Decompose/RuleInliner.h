// Inlines a module's depth rule around the allocation of the keys or of the values.
#ifndef READKV_TRANSFORMS_DECOMPOSE_RULEINLINER_H
#define READKV_TRANSFORMS_DECOMPOSE_RULEINLINER_H

#include "Support/Maps.h"
#include "readkv/Dialect/DepthRule.h"

namespace mlir::readkv {

/// The channels or tokens of one KV head that share a budget.
struct AllocationInputs {
  Val itemCount, rate;
  Val probabilities = {}; ///< Null for keys.
  Val visible = {};       ///< Positive for the tokens that any head sees. Null without a mask.
};

struct QueryCoordinates {
  Val head;
  Val sequenceStart, position; ///< The positions of the oldest token and of the query.
};

class RuleInliner {
public:
  /// `importance` holds the square root of each item's standard weight.
  RuleInliner(Builder &b, AttentionOp op, CodesType codes, Val importance,
              const AllocationInputs &inputs, const QueryCoordinates &query);

  bool isPresent() const { return weightFunction || depthFunction; }

  /// Depths that are whole refinements, at most the stored depth, and 0 for hidden tokens.
  /// `allocate` maps importance to depths. It is called only if the rule uses them, or if there is
  /// no rule.
  Val computeDepths(function_ref<Val(Val)> allocate);

private:
  using Finalizer = function_ref<Val(Val result, const Elements &x)>;

  /// Maps `function` and then `finalize` over the items. `extra`, if any, is input 0 of the map.
  Val mapFunction(func::FuncOp function, RuleKind kind, Val extra, Finalizer finalize);
  Val computeImportance();
  /// The root mean square of `importance`, as a `1 x 1` tensor.
  Val computeRmsImportance();
  Val computeAttention();

  Builder &b;
  CodesType codes;
  bool isPooled;
  func::FuncOp weightFunction, depthFunction;
  Val importance, rmsImportance;
  AllocationInputs inputs;
  QueryCoordinates query;
};

} // namespace mlir::readkv

#endif // READKV_TRANSFORMS_DECOMPOSE_RULEINLINER_H
