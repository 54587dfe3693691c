#include "Support/Builder.h"

#include "Support/Rewrite.h"

namespace mlir::readkv {

static SmallVector<Value> toValues(ArrayRef<Val> values) { return {values.begin(), values.end()}; }

Builder::Builder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {
  auto module = op->getParentOfType<ModuleOp>();
  target = module->getAttrOfType<TargetAttr>(kTargetAttrName);
  backend = target ? findBackend(target.getChip()) : nullptr;
  if (backend)
    capabilities = backend->getCapabilities(target);
  launch = module->getAttrOfType<LaunchAttr>(kLaunchAttrName);
  if (auto rowsOp = isa<RowsOp>(op) ? cast<RowsOp>(op) : op->getParentOfType<RowsOp>())
    schedule = rowsOp.getScheduleAttr();
  else if (launch)
    schedule = launch.getSchedule();
}

Vals Builder::operator()(ValueRange values) {
  return llvm::map_to_vector<3>(values, [&](Value value) { return (*this)(value); });
}

Val Builder::materialize(Operand operand, Type type) {
  auto vector = dyn_cast<VectorType>(type);
  if (Val *value = std::get_if<Val>(&operand))
    return vector ? splat((*this)(*value), vector.getNumElements()) : (*this)(*value);
  Type element = getElementTypeOrSelf(type);
  const int64_t *integer = std::get_if<int64_t>(&operand);
  TypedAttr number;
  if (isa<FloatType>(element))
    number = getFloatAttr(element, integer ? *integer : std::get<double>(operand));
  else
    number = getIntegerAttr(
        element,
        APInt(64, *integer).trunc(element.isIndex() ? 64 : element.getIntOrFloatBitWidth()));
  if (vector)
    number = DenseElementsAttr::get(vector, Attribute(number));
  return {*this, create<arith::ConstantOp>(number)};
}

Val Builder::index(Operand number) {
  return materialize(number, getIndexType()).to(getIndexType());
}

Val Builder::splat(Val value, int64_t width) {
  if (value.getWidth() || !width)
    return value;
  return make<vector::BroadcastOp>(VectorType::get(width, value.getType()), value);
}

Val Builder::iota(int64_t width) {
  return make<vector::StepOp>(VectorType::get(width, getIndexType())).to(getI32Type());
}

Val Builder::shuffle(Val first, Val second, int64_t width, function_ref<int64_t(int64_t)> source) {
  return make<vector::ShuffleOp>(first, second, llvm::map_to_vector(llvm::seq(width), source));
}

Val Builder::callIntrinsic(StringRef name, Type result, ValueRange operands) {
  return {*this, create<LLVM::CallIntrinsicOp>(result, getStringAttr(name), operands).getResult(0)};
}

Vals Builder::createFor(Operand begin, Operand end, int64_t step, ArrayRef<Val> carried,
                        LoopBody body) {
  auto op = create<scf::ForOp>(i32(begin), i32(end), i32(step), toValues(carried),
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  Vals next = body((*this)(op.getInductionVar()), (*this)(op.getRegionIterArgs()));
  create<scf::YieldOp>(toValues(next));
  return (*this)(op.getResults());
}

void Builder::createFor(Operand begin, Operand end, int64_t step, function_ref<void(Val)> body) {
  createFor(begin, end, step, {}, [&](Val position, const Vals &) {
    body(position);
    return Vals{};
  });
}

Vals Builder::createWhile(ArrayRef<Val> state, function_ref<Val(Vals)> condition,
                          function_ref<Vals(Vals)> body) {
  SmallVector<Value> initial = toValues(state);
  auto op = create<scf::WhileOp>(ValueRange(initial).getTypes(), initial, nullptr, nullptr);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBeforeBody());
  create<scf::ConditionOp>(condition((*this)(op.getBeforeArguments())), op.getBeforeArguments());
  setInsertionPointToEnd(op.getAfterBody());
  create<scf::YieldOp>(toValues(body((*this)(op.getAfterArguments()))));
  return (*this)(op.getResults());
}

void Builder::createIf(Val condition, function_ref<void()> body, function_ref<void()> elseBody) {
  auto op = create<scf::IfOp>(condition, /*withElseRegion=*/static_cast<bool>(elseBody));
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  body();
  if (elseBody) {
    setInsertionPointToStart(op.elseBlock());
    elseBody();
  }
}

Val Builder::createIfElse(Val condition, function_ref<Val()> ifTrue, function_ref<Val()> ifFalse) {
  return createMultiIfElse(
      condition, [&] { return Vals{ifTrue()}; }, [&] { return Vals{ifFalse()}; })[0];
}

Vals Builder::createMultiIfElse(Val condition, function_ref<Vals()> ifTrue,
                                function_ref<Vals()> ifFalse) {
  auto branch = [&](function_ref<Vals()> body) {
    return [this, body](OpBuilder &, Location) { create<scf::YieldOp>(toValues(body())); };
  };
  return (*this)(create<scf::IfOp>(condition, branch(ifTrue), branch(ifFalse)).getResults());
}

Val Builder::createBinarySearch(Val count, Val value, function_ref<Val(Val)> getKey) {
  return createWhile(
      {i32(0), count}, [&](Vals range) { return range[1] - range[0] > 1; },
      [&](Vals range) {
        Val middle = range[0] + (range[1] - range[0]) / 2, isLower = getKey(middle) <= value;
        return Vals{select(isLower, middle, range[0]), select(isLower, range[1], middle)};
      })[0];
}

void Builder::createSubgroupFor(Operand count, function_ref<void(Val)> job) {
  auto op = create<SubgroupForOp>(i32(count));
  InsertionGuard guard(*this);
  job((*this)(createBlock(&op.getRegion(), {}, getI32Type(), getLoc())->getArgument(0)));
}

Val Builder::createBuffer(int64_t size, Type element, std::optional<MemorySpace> space) {
  Val result = make<BufferOp>(MemRefType::get(ShapedType::kDynamic, element), size,
                              /*perSplit=*/false, IntegerAttr());
  setMemorySpace(result, space);
  return result;
}

Val Builder::getOrCreateTable(const Twine &name, DenseElementsAttr entries) {
  auto module = getInsertionBlock()->getParentOp()->getParentOfType<ModuleOp>();
  auto type = MemRefType::get(entries.getNumElements(), entries.getElementType());
  std::string symbol = ("readkv_" + name).str();
  auto findGlobal = [&] { return module.lookupSymbol<memref::GlobalOp>(symbol); };
  while (findGlobal() && findGlobal().getInitialValueAttr() != entries)
    symbol += '_';
  if (!findGlobal()) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(module.getBody());
    create<memref::GlobalOp>(symbol, getStringAttr("private"), type, entries, /*constant=*/true,
                             getI64IntegerAttr(16));
  }
  return make<memref::GetGlobalOp>(type, symbol);
}

static Type getBufferElementType(Value buffer) {
  return cast<MemRefType>(buffer.getType()).getElementType();
}

Val Builder::getPointer(Value buffer, Operand position) {
  Type pointer = LLVM::LLVMPointerType::get(getContext());
  Val start = make<memref::ExtractAlignedPointerAsIndexOp>(buffer).to(getI64Type());
  return make<LLVM::GEPOp>(pointer, getBufferElementType(buffer),
                           make<LLVM::IntToPtrOp>(pointer, start),
                           ValueRange{index(position).to(getI64Type())});
}

static int64_t getOperandWidth(const Operand &operand) {
  const Val *value = std::get_if<Val>(&operand);
  return value ? value->getWidth() : 0;
}

Val Builder::load(Value buffer, Operand position) {
  if (getOperandWidth(position))
    return gather(buffer, 0, std::get<Val>(position));
  return make<memref::LoadOp>(buffer, Value(index(position)));
}

Val Builder::gather(Value buffer, Operand base, Val offsets) {
  auto type = VectorType::get(offsets.getWidth(), getBufferElementType(buffer));
  Val start = index(base), all = materialize(1, type.clone(getI1Type()));
  return make<vector::GatherOp>(type, buffer, Value(start), offsets, all, materialize(0, type));
}

Val Builder::loadVector(Value buffer, Operand position, int64_t width, unsigned alignment) {
  return make<vector::LoadOp>(VectorType::get(width, getBufferElementType(buffer)), buffer,
                              Value(index(position)),
                              /*nontemporal=*/false, llvm::MaybeAlign(alignment));
}

Val Builder::loadIf(Val mask, Value buffer, Val position, Operand fallback) {
  if (!mask.getWidth() && !position.getWidth())
    return createIfElse(
        mask, [&] { return load(buffer, position); },
        [&] { return materialize(fallback, getBufferElementType(buffer)); });
  auto type =
      VectorType::get(std::max(mask.getWidth(), position.getWidth()), getBufferElementType(buffer));
  mask = splat(mask, type.getNumElements());
  if (!position.getWidth())
    return make<vector::MaskedLoadOp>(type, buffer, Value(index(position)), mask,
                                      materialize(fallback, type));
  return make<vector::GatherOp>(type, buffer, Value(index(0)), position, mask,
                                materialize(fallback, type));
}

Val Builder::loadOr(Value array, Val position, Operand fallback) {
  if (!array)
    return i32(fallback);
  return loadIf(isInRange(index(position), make<memref::DimOp>(array, 0)), array, position,
                fallback);
}

void Builder::store(Val value, Value buffer, Operand position, unsigned alignment) {
  if (getOperandWidth(position))
    storeIf(materialize(1, getI1Type()), value, buffer, std::get<Val>(position));
  else if (value.getWidth())
    create<vector::StoreOp>(value, buffer, Value(index(position)), /*nontemporal=*/false,
                            llvm::MaybeAlign(alignment));
  else
    create<memref::StoreOp>(value, buffer, Value(index(position)));
}

void Builder::storeIf(Val mask, Val value, Value buffer, Val position) {
  int64_t width = std::max({mask.getWidth(), value.getWidth(), position.getWidth()});
  if (!width)
    createIf(mask, [&] { store(value, buffer, position); });
  else if (!position.getWidth())
    create<vector::MaskedStoreOp>(buffer, Value(index(position)), splat(mask, width),
                                  splat(value, width));
  else
    create<vector::ScatterOp>(Type(), buffer, Value(index(0)), position, splat(mask, width),
                              splat(value, width));
}

void Builder::xorAtomically(Val bits, Value buffer, Val position) {
  createIf(isInRange(i32(0), bits), [&] {
    create<memref::AtomicRMWOp>(arith::AtomicRMWKind::xori, bits, buffer, Value(index(position)));
  });
}

} // namespace mlir::readkv
