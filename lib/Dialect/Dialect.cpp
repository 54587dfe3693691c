#include "readkv/Dialect/ReadKV.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::readkv;

static ParseResult parseKinds(OpAsmParser &parser, ArrayAttr &result) {
  SmallVector<Attribute> kinds;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&]() -> ParseResult {
        FailureOr<Reduction> kind = FieldParser<Reduction>::parse(parser);
        if (succeeded(kind))
          kinds.push_back(ReductionAttr::get(parser.getContext(), *kind));
        return success(succeeded(kind));
      }))
    return failure();
  result = ArrayAttr::get(parser.getContext(), kinds);
  return success();
}

static void printKinds(OpAsmPrinter &printer, Operation * /*op*/, ArrayAttr kinds) {
  printer << '[';
  llvm::interleaveComma(kinds.getAsRange<ReductionAttr>(), printer, [&](ReductionAttr kind) {
    printer << stringifyReduction(kind.getValue());
  });
  printer << "] ";
}

#include "readkv/Dialect/Dialect.cpp.inc"
#include "readkv/Dialect/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "readkv/Dialect/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "readkv/Dialect/Types.cpp.inc"
#define GET_OP_CLASSES
#include "readkv/Dialect/Ops.cpp.inc"

namespace {

/// A cache type appears in many ops, so it is printed as an alias.
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::getAlias;
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Type type, raw_ostream &name) const override {
    if (isa<CacheType>(type))
      name << "cache";
    else if (auto codes = dyn_cast<CodesType>(type))
      name << codes.getSide();
    else
      return AliasResult::NoAlias;
    return AliasResult::FinalAlias;
  }
};

} // namespace

void ReadKVDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "readkv/Dialect/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "readkv/Dialect/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "readkv/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<Aliases>();
}
