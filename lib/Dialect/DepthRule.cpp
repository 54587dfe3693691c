#include "readkv/Dialect/DepthRule.h"

#include "LaneArithmetic.h"

using namespace mlir;
using namespace mlir::readkv;

namespace {

struct RuleFunction {
  StringRef name;
  Side side;
  RuleKind kind;
};

struct RuleParameter {
  StringRef name;
  bool isFloat;
};

} // namespace

static constexpr RuleFunction kRuleFunctions[] = {{"key_weight", Side::Keys, RuleKind::Weight},
                                                  {"key_depth", Side::Keys, RuleKind::Depth},
                                                  {"value_weight", Side::Values, RuleKind::Weight},
                                                  {"value_depth", Side::Values, RuleKind::Depth}};

/// Indexed by `RuleArgument`.
static constexpr RuleParameter kRuleParameters[] = {
    {"depth", false},    {"weight", true}, {"attention", true}, {"index", false},
    {"distance", false}, {"head", false},  {"rate", true}};

/// Null unless `op` is a function named in `kRuleFunctions`.
static const RuleFunction *classifyFunction(Operation *op) {
  auto function = dyn_cast<func::FuncOp>(op);
  for (const RuleFunction &candidate : kRuleFunctions)
    if (function && function.getName() == candidate.name)
      return &candidate;
  return nullptr;
}

SmallVector<RuleArgument> readkv::getRuleArguments(Side side, RuleKind kind) {
  using enum RuleArgument;
  SmallVector<RuleArgument> arguments;
  if (kind == RuleKind::Depth)
    arguments.push_back(Depth);
  if (side == Side::Keys)
    arguments.append({Weight, Index, Head, Rate});
  else
    arguments.append({Weight, Attention, Index, Distance, Head, Rate});
  return arguments;
}

SmallVector<func::FuncOp> readkv::findRuleFunctions(ModuleOp module) {
  if (llvm::hasSingleElement(*module.getBody()))
    return {};
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
    return classifyFunction(function) != nullptr;
  });
}

func::FuncOp readkv::findRuleFunction(ModuleOp module, Side side, RuleKind kind) {
  for (func::FuncOp function : findRuleFunctions(module))
    if (const RuleFunction *rule = classifyFunction(function);
        rule->side == side && rule->kind == kind)
      return function;
  return nullptr;
}

static FunctionType getRuleType(MLIRContext *context, const RuleFunction &rule) {
  Type f32 = Float32Type::get(context), i32 = IntegerType::get(context, 32);
  auto inputs = llvm::map_to_vector(getRuleArguments(rule.side, rule.kind), [&](auto argument) {
    return kRuleParameters[llvm::to_underlying(argument)].isFloat ? f32 : i32;
  });
  return FunctionType::get(context, inputs, rule.kind == RuleKind::Weight ? f32 : i32);
}

/// The signature in MLIR syntax.
static std::string formatSignature(const RuleFunction &rule) {
  auto parameters = llvm::map_to_vector(getRuleArguments(rule.side, rule.kind), [](auto argument) {
    auto [name, isFloat] = kRuleParameters[llvm::to_underlying(argument)];
    return ("%" + name + (isFloat ? ": f32" : ": i32")).str();
  });
  return ("func.func @" + rule.name + "(" + llvm::join(parameters, ", ") + ") -> " +
          (rule.kind == RuleKind::Weight ? "f32" : "i32"))
      .str();
}

LogicalResult readkv::verifyRuleFunction(Operation *op) {
  const RuleFunction *rule = classifyFunction(op);
  auto function = dyn_cast<func::FuncOp>(op);
  if (!rule) {
    InFlightDiagnostic error = emitError(op->getLoc()) << "a depth rule cannot contain ";
    if (function)
      error << "@" << function.getName();
    else
      error << op->getName();
    error << "; write one or more of";
    for (const RuleFunction &candidate : kRuleFunctions)
      error << "\n  " << formatSignature(candidate);
    return error;
  }
  if (function.getFunctionType() != getRuleType(op->getContext(), *rule))
    return emitError(op->getLoc())
           << "@" << rule->name << " has the type " << function.getFunctionType() << "; write "
           << formatSignature(*rule);
  if (!function.getBody().hasOneBlock() || !isa<func::ReturnOp>(function.front().back()))
    return emitError(op->getLoc())
           << "@" << rule->name
           << " must have one block, which ends in a return; use arith.select for a condition";
  return verifyLaneArithmetic(function.front(), "a depth rule");
}

LogicalResult readkv::verifyDepthRule(func::FuncOp kernel) {
  auto calls = kernel.getOps<AttentionOp>();
  AttentionOp attention = calls.empty() ? nullptr : *calls.begin();
  for (func::FuncOp function : findRuleFunctions(kernel->getParentOfType<ModuleOp>())) {
    if (failed(verifyRuleFunction(function)))
      return failure();
    if (!attention || attention.getReader() != Reader::Adaptive || attention.getTolerance())
      return emitError(function.getLoc())
             << "@" << function.getName()
             << " needs a readkv.attention with bits(...) and the adaptive reader";
  }
  return success();
}
