#include "StandardKernels.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "readkv/Dialect/DepthRule.h"

namespace mlir::readkv {

bool fromJSON(const llvm::json::Value &value, KernelSpec &spec, llvm::json::Path path) {
  llvm::json::ObjectMapper object(value, path);
  return object && object.map("name", spec.name) && object.mapOptional("dtype", spec.dtype) &&
         object.mapOptional("q_heads", spec.qHeads) && object.mapOptional("reader", spec.reader) &&
         object.mapOptional("query_block", spec.queryBlock) &&
         object.mapOptional("budget", spec.budget) && object.mapOptional("code", spec.code) &&
         object.mapOptional("mask", spec.mask) && object.mapOptional("slots", spec.slots) &&
         object.mapOptional("rope", spec.rope) && object.mapOptional("compact", spec.compact) &&
         object.mapOptional("depth_rule", spec.depthRule) && object.map("kv_heads", spec.kvHeads) &&
         object.map("key_dim", spec.keyDim) && object.map("value_dim", spec.valueDim) &&
         object.map("key_stored_bits", spec.keyBits) &&
         object.map("value_stored_bits", spec.valueBits);
}

namespace {

constexpr int64_t kAny = ShapedType::kDynamic;

/// Each method that returns a value adds an argument to the kernel.
class KernelBuilder {
public:
  KernelBuilder(ModuleOp module, const KernelSpec &spec, CacheType cacheType, Type element)
      : b(ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody())), spec(spec),
        cacheType(cacheType), element(element), i8(b.getI8Type()), i32(b.getI32Type()),
        f32(b.getF32Type()), kernel(b.create<func::FuncOp>(spec.name, b.getFunctionType({}, {}))) {
    b.setInsertionPointToStart(kernel.addEntryBlock());
    b.setInsertionPoint(b.create<func::ReturnOp>());
  }

  // Braced initializers fix the order in which the arguments are added.

  void buildAttend(Reader reader) {
    bool hasRates = spec.reader != "tolerance";
    auto op = create<AttentionOp>(
        std::tuple{addCache(),
                   addActivations("queries", spec.qHeads, spec.keyDim, element),
                   addActivations("output", spec.qHeads, spec.valueDim, element),
                   addMean("key", spec.keyDim),
                   addMatrices("key_basis", spec.keyDim),
                   addMean("value", spec.valueDim),
                   addMatrices("value_decoder", spec.valueDim),
                   hasRates ? addArgument("key_bits", b.getF64Type()) : Value(),
                   hasRates ? addArgument("value_bits", b.getF64Type()) : Value(),
                   hasRates ? Value() : addArgument("tolerance", f32),
                   addArgument("scale", f32),
                   addArgument("softcap", f32),
                   addArgument("window", i32),
                   addArgument("non_causal", i32),
                   spec.reader == "adaptive" ? addArgument("recent", i32) : Value(),
                   addArray("sinks", 1, f32),
                   addArray("alibi", 1, f32),
                   spec.mask ? addArray("mask", 4, i8) : Value(),
                   spec.queryBlock == 1 ? addArray("query_starts", 1, i32) : Value(),
                   addArray("lse", 3, f32),
                   addArray("key_depths", 4, i8),
                   addArray("value_depths", 4, i8),
                   addArray("bits_read", 4, f32),
                   hasRates ? Value() : addArray("page_key_depths", 5, i8)});
    op.setReader(reader);
    op.setPooled(spec.budget == "pooled");
    if (spec.budget == "head")
      op.setBudget(Budget::Head);
    op.setQueryBlock(spec.queryBlock);
  }

  void buildAppend() {
    auto common = addTransferOperands(element, "encoder");
    create<AppendOp>(std::tuple_cat(
        common, std::tuple{addArgument("token_scales", i32),
                           spec.slots ? Value() : addArray("counts", 1, i32),
                           spec.slots ? addArray("slots", 2, b.getI64Type()) : Value(),
                           spec.rope ? addArray("cos", 3, f32) : Value(),
                           spec.rope ? addArray("sin", 3, f32) : Value(),
                           spec.rope ? addArgument("interleaved", i32) : Value()}));
  }

  void buildDequantize() {
    auto common = addTransferOperands(f32, "decoder");
    create<DequantizeOp>(std::tuple_cat(common, std::tuple{addArgument("bits", i32)}));
  }

  void buildMerge() {
    auto addPart = [&](StringRef name) {
      return addStridedArray(name, {kAny, kAny, kAny, spec.valueDim}, element);
    };
    create<MergeAttentionOp>(std::tuple{addPart("first"), addArray("first_lse", 3, f32),
                                        addPart("second"), addArray("second_lse", 3, f32),
                                        addPart("output"), addArray("lse", 3, f32)});
  }

private:
  template <typename Op, typename Operands>
  Op create(const Operands &operands) {
    return std::apply([&](auto... values) { return b.create<Op>(values...); }, operands);
  }

  Value addArgument(const Twine &name, Type type) {
    unsigned index = kernel.getNumArguments();
    (void)kernel.insertArgument(
        index, type, b.getDictionaryAttr({{kNameAttrName, b.getStringAttr(name)}}), b.getLoc());
    return kernel.getArgument(index);
  }

  Value addStridedArray(StringRef name, ArrayRef<int64_t> shape, Type type,
                        int64_t lastStride = kAny) {
    SmallVector<int64_t> strides(shape.size(), kAny);
    strides.back() = lastStride;
    return addArgument(
        name, MemRefType::get(shape, type, StridedLayoutAttr::get(b.getContext(), 0, strides)));
  }
  Value addArray(StringRef name, int rank, Type type) {
    return addStridedArray(name, SmallVector<int64_t>(rank, kAny), type);
  }
  Value addActivations(StringRef name, int heads, int dim, Type type) {
    return addStridedArray(name, {kAny, std::max(heads, 0), kAny, dim}, type);
  }
  Value addMean(StringRef side, int dim) {
    return addArgument(side + "_mean", MemRefType::get({spec.kvHeads, dim}, f32));
  }
  Value addMatrices(const Twine &name, int dim) {
    return addArgument(name, MemRefType::get({spec.kvHeads, dim, dim}, f32));
  }

  Value addCache() {
    return b.create<CacheOp>(cacheType,
                             ValueRange{addStridedArray("pages", {kAny, kAny}, i8, 1),
                                        addArray("page_table", 2, i32), addArray("lengths", 1, i32),
                                        addArray("starts", 1, i32)});
  }

  /// The operands that append and dequantize share.
  std::array<Value, 7> addTransferOperands(Type type, StringRef matrix) {
    return {addCache(),
            addActivations("keys", spec.kvHeads, spec.keyDim, type),
            addActivations("values", spec.kvHeads, spec.valueDim, type),
            addMean("key", spec.keyDim),
            addMatrices("key_" + matrix, spec.keyDim),
            addMean("value", spec.valueDim),
            addMatrices("value_" + matrix, spec.valueDim)};
  }

  ImplicitLocOpBuilder b;
  const KernelSpec &spec;
  CacheType cacheType;
  Type element, i8, i32, f32;
  func::FuncOp kernel;
};

} // namespace

/// Adds the functions of `source` to `module`. Errors have the line numbers of `source`.
static LogicalResult appendDepthRule(ModuleOp module, StringRef source) {
  OwningOpRef<ModuleOp> rule =
      parseSourceString<ModuleOp>(source, module.getContext(), "depth_rule");
  if (!rule)
    return failure();
  if (rule->getBody()->empty())
    return module.emitError("expected at least one func.func in depth_rule, but got none");
  for (Operation &op : llvm::make_early_inc_range(*rule->getBody())) {
    if (failed(verifyRuleFunction(&op)))
      return failure();
    op.moveBefore(module.getBody(), module.getBody()->end());
  }
  return success();
}

OwningOpRef<ModuleOp> buildStandardKernel(MLIRContext &context, const KernelSpec &spec) {
  context.loadDialect<ReadKVDialect, func::FuncDialect>();
  mlir::Builder b(&context);
  auto error = [&] { return emitError(b.getUnknownLoc()); };
  std::optional<CodeKind> kind = symbolizeCodeKind(spec.code);
  if (!kind || !llvm::is_contained({"split", "head", "pooled"}, spec.budget)) {
    error() << "there is no standard kernel for the code '" << spec.code << "' and the budget '"
            << spec.budget << "'";
    return nullptr;
  }
  auto keys = CodeAttr::getChecked(error, &context, spec.keyBits, *kind, spec.compact);
  auto values =
      keys ? CodeAttr::getChecked(error, &context, spec.valueBits, *kind, false) : nullptr;
  auto cache = values ? CacheType::getChecked(error, &context, spec.kvHeads, spec.keyDim,
                                              spec.valueDim, keys, values, LayoutAttr())
                      : nullptr;
  if (!cache)
    return nullptr;
  Type element = StringSwitch<Type>(spec.dtype)
                     .Case("f32", b.getF32Type())
                     .Case("f16", b.getF16Type())
                     .Case("bf16", b.getBF16Type())
                     .Default({});
  std::optional<Reader> reader =
      spec.reader == "tolerance" ? Reader::Adaptive : symbolizeReader(spec.reader);
  if (!element || !reader ||
      !llvm::is_contained({"attend", "append", "dequantize", "merge"}, spec.name)) {
    error() << "there is no standard kernel '" << spec.name << "' for '" << spec.dtype
            << "' and the reader '" << spec.reader << "'";
    return nullptr;
  }

  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getUnknownLoc());
  KernelBuilder kernel(*module, spec, cache, element);
  if (spec.name == "attend")
    kernel.buildAttend(*reader);
  else if (spec.name == "append")
    kernel.buildAppend();
  else if (spec.name == "dequantize")
    kernel.buildDequantize();
  else
    kernel.buildMerge();
  if (spec.depthRule && failed(appendDepthRule(*module, *spec.depthRule)))
    return nullptr;
  return succeeded(verify(*module)) ? std::move(module) : nullptr;
}

} // namespace mlir::readkv
