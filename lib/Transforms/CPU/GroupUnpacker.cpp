#include "CPU/GroupUnpacker.h"

#include "CPU/PrefetchQueue.h"
#include "Support/IntegerCentroids.h"

namespace mlir::readkv {

namespace {

/// One bit of each code: bit `position` of each element of `bytes`.
struct Bit {
  Val bytes;
  int position;
};

/// Table indices: each low bit of a byte is one bit of a code, or 0 if its weight is 0.
struct Index {
  Val bytes;
  SmallVector<int> weights; ///< The value in the code of each bit of the index.

  int getCode(int index) const {
    int code = 0;
    for (auto [bitIndex, weight] : llvm::enumerate(weights))
      code += (index >> bitIndex & 1) * weight;
    return code;
  }
};

} // namespace

/// Interleaves the `size`-byte elements of the low or high halves of each 128-bit block.
static Val interleaveHalves(Val first, Val second, int size, int half) {
  return first.getBuilder().shuffle(first, second, first.getWidth(), [&](int64_t byte) {
    int64_t element = byte % 16 / size;
    return element % 2 * first.getWidth() + byte / 16 * 16 + half * 8 + element / 2 * size +
           byte % size;
  });
}

/// Transposes `digits`. Returns the code bits for each field of their bytes.
static SmallVector<SmallVector<Bit>> transpose(const PageLayout &layout, ArrayRef<Val> digits) {
  Builder &b = digits[0].getBuilder();
  SmallVector<SmallVector<Bit>> codes(layout.getFieldsPerByte());
  // Transpose by nibbles, unless a swizzle makes whole bytes cheap.
  size_t fieldBits = layout.swizzle == 8 && digits.size() > 4 ? 8 : 4;
  size_t count = fieldBits / layout.digitBits;
  for (size_t first = 0; first < digits.size(); first += count) {
    ArrayRef<Val> group = digits.drop_front(first).take_front(count);
    int bits = static_cast<int>(group.size()) * layout.digitBits;
    if (bits == 1 && first > 0) { // A single last plane only selects a table.
      for (auto [field, code] : llvm::enumerate(codes))
        code.push_back({group[0], layout.getFieldShift<int>(field, first)});
      continue;
    }
    auto words =
        llvm::map_to_vector(group, [&](Val x) { return Value(x.bitcast(b.getI32Type())); });
    auto fields = b.create<CodeFieldsOp>(SmallVector<Type>(count, words[0].getType()), words,
                                         layout.digitBits, 0, bits, layout.swizzle > 1);
    auto bytes = llvm::map_to_vector(b(fields.getResults()),
                                     [&](Val x) { return x.bitcast(b.getI8Type()); });
    for (auto [field, code] : llvm::enumerate(codes)) {
      int word = field % count, start = field / count * fieldBits;
      for (int bit = 0; bit < bits; ++bit)
        code.push_back({bytes[word], start + (layout.swizzle > 1 ? bit ^ word : bits - 1 - bit)});
    }
  }
  return codes;
}

/// Gathers `bits` in the order that takes the fewest shifts. The tables are permuted to match.
static Index buildIndex(Builder &b, ArrayRef<Bit> bits) {
  llvm::MapVector<Value, std::map<int, int>> sources;
  for (auto [index, bit] : llvm::enumerate(bits))
    sources[bit.bytes][bit.position] = 1 << (bits.size() - 1 - index);
  Index index{b.materialize(0, VectorType::get(4 * b.getLaneCount(), b.getI8Type())), {}};
  for (auto &[bytes, weights] : sources) {
    // A lookup by a whole nibble costs no more than one by fewer bits.
    if (sources.size() == 1 && !weights.empty() &&
        weights.begin()->first / 4 == weights.rbegin()->first / 4)
      for (int position = weights.begin()->first / 4 * 4; position < weights.rbegin()->first;
           ++position)
        weights.try_emplace(position, 0);
    SmallVector<int32_t> positions(index.weights.size(), -1);
    for (auto [position, weight] : weights) {
      positions.push_back(position);
      index.weights.push_back(weight);
    }
    index.bytes = index.bytes | b.make<MoveBitsOp>(bytes, positions);
  }
  return index;
}

static Val lookUp(const Index &index, function_ref<int(int)> entry) {
  auto table = llvm::map_to_vector(llvm::seq(1 << index.weights.size()), [&](int position) {
    return static_cast<int8_t>(entry(index.getCode(position)));
  });
  return index.bytes.getBuilder().make<LookupOp>(index.bytes, table);
}

/// Whether `bit` is set, as a mask.
static Val testBit(Bit bit) {
  Builder &b = bit.bytes.getBuilder();
  return (bit.bytes.bitcast(b.getI32Type()) << (7 - bit.position)).bitcast(b.getI8Type()) < 0;
}

SliceOrder::SliceOrder(CodesType codes, int lanes) : layout(codes), lanes(lanes) {
  quarters =
      codes.getCode().isUniform() && lanes > 4 && layout.getDigitBytes() <= 2 * lanes ? 2 : 4;
  sliceCount = llvm::divideCeil(layout.getDigitBytes(), quarters * lanes);
  fieldStride = sliceCount * quarters * lanes;
}

int SliceOrder::getOutputOffset(int output) const {
  int byte = output % layout.getDigitBytes(), word = byte % (quarters * lanes) / 4;
  // Unpacking operates within 128-bit blocks, and gives each quarter one word of each block.
  return output / layout.getDigitBytes() * fieldStride + byte - 4 * word + word % quarters * lanes +
         word / quarters * 4;
}

SmallVector<int> GroupUnpacker::getVectorOrder() const {
  SmallVector<int> order;
  int fields = layout.getFieldsPerByte(), quarterStep = wide ? 2 : 1;
  // The transpose separates the fields by their lowest bit first.
  for (int quarter = 0; quarter < slices.quarters; quarter += quarterStep)
    for (int k = 0; k < fields; ++k)
      for (int part = 0; part < quarterStep; ++part)
        order.push_back(slices.quarters * (llvm::reverseBits<uint8_t>(k) * fields >> 8) + quarter +
                        part);
  return order;
}

/// The addresses of the digits of the item at list position `listIndex`.
Vals GroupUnpacker::getDigitAddresses(Val listIndex, Val slice, int depth) {
  Val offset = (slice * slices.quarters * b.getLaneCount()).to(b.getI64Type());
  Val address =
      b(stream.getBase()) + offset + b.load(stream.getAddresses(), listIndex).to(b.getI64Type());
  return llvm::map_to_vector<3>(llvm::seq(layout.countDigits(depth)),
                                [&](int digit) { return address + layout.getDigitOffset(digit); });
}

void GroupUnpacker::prefetchBeyond(Val listIndex, Val slice, int depth) {
  int lookAhead = layout.isKeys() ? 4 : kCPULookAhead - 4; // A step has four items.
  for (int item = 0; item < getItemCount(); ++item)
    for (Val address : getDigitAddresses(listIndex + (item + lookAhead), slice, depth))
      b.create<memref::PrefetchOp>(stream.getPagePool(), Value(b.index(address)), /*isWrite=*/false,
                                   /*localityHint=*/3, /*isDataCache=*/true);
}

void GroupUnpacker::unpack(Val listIndex, Val slice, int depth, ArrayRef<int> requested,
                           Sink sink) {
  auto isRequested = [&](int quarter) {
    return llvm::any_of(requested, [&](int vector) { return vector % slices.quarters == quarter; });
  };
  auto filter = [&](int vector, Val bytes) {
    if (llvm::is_contained(requested, vector))
      sink(vector, bytes.bitcast(b.getI32Type()));
  };
  auto addresses = llvm::map_to_vector(llvm::seq(getItemCount()), [&](int item) {
    return getDigitAddresses(listIndex + item, slice, depth);
  });
  auto interleave = [](const Vals &first, const Vals &second, int size, int half) {
    return llvm::map_to_vector<3>(llvm::zip(first, second), [&](auto pair) {
      return interleaveHalves(std::get<0>(pair), std::get<1>(pair), size, half);
    });
  };
  // Reloading for each half costs less than keeping all planes in registers.
  auto loadDigits = [&](int item) {
    return llvm::map_to_vector<3>(addresses[item], [&](Val address) {
      return b.loadVector(stream.getPagePool(), address, slices.quarters * b.getLaneCount());
    });
  };
  auto loadPair = [&](int item, int half) {
    Vals first = loadDigits(item);
    if (slices.quarters == 4)
      return interleave(first, loadDigits(item + 1), 1, half);
    for (auto [bytes, others] : llvm::zip(first, loadDigits(item + 1)))
      bytes = b.shuffle(bytes, others, 2 * bytes.getWidth(),
                        [&](int64_t byte) { return byte % 2 * bytes.getWidth() + byte / 2; });
    return first;
  };
  for (int half = 0; half < slices.quarters / 2; ++half) {
    if (!isRequested(2 * half) && !isRequested(2 * half + 1))
      continue;
    Vals pairs = loadPair(0, half);
    if (wide) {
      unpackWide(pairs, half, depth, filter);
      continue;
    }
    Vals otherPairs = loadPair(2, half);
    for (int part : {0, 1})
      if (isRequested(2 * half + part))
        unpackNarrow(interleave(pairs, otherPairs, 2, part), 2 * half + part, depth, filter);
  }
}

/// For each field of the digits' bytes, bytes with the prefixes of the uniform code.
Vals GroupUnpacker::joinDigits(ArrayRef<Val> digits) {
  int depth = 2 * static_cast<int>(digits.size()),
      wordCount = llvm::bit_ceil<unsigned>(digits.size());
  Vals words =
      llvm::map_to_vector<3>(digits, [&](Val bytes) { return bytes.bitcast(b.getI32Type()); });
  if (wordCount > 1)
    words = b(b.create<CodeFieldsOp>(SmallVector<Type>(wordCount, words[0].getType()),
                                     llvm::to_vector_of<Value>(words), /*digit=*/2, 0, depth,
                                     /*swizzled=*/false)
                  .getResults());
  return llvm::map_to_vector<3>(llvm::seq(4), [&](int field) {
    Val word = words[field % wordCount];
    if (wordCount < 4)
      word = word >> field / wordCount * depth & 0x01010101 * ((1 << depth) - 1);
    return word.bitcast(b.getI8Type());
  });
}

void GroupUnpacker::unpackNarrow(ArrayRef<Val> digits, int quarter, int depth, Sink sink) {
  if (stream.getCodes().getCode().isUniform()) {
    for (auto [field, prefixes] : llvm::enumerate(joinDigits(digits)))
      sink(slices.quarters * static_cast<int>(field) + quarter, prefixes);
    return;
  }
  IntegerCentroids centroids(b.capabilities, stream.getCodes().getCode(), depth, wide);
  // If a lookup takes only a nibble, the fifth bit selects one of two tables.
  int selectBitCount = depth > 4 && !hasLongLookup(b.target);
  for (auto [field, code] : llvm::enumerate(transpose(layout, digits))) {
    Index index = buildIndex(b, ArrayRef(code).take_front(depth - selectBitCount));
    auto lookUpHalf = [&](int last) {
      return lookUp(index, [&](int first) {
        return centroids.bias + centroids.getInteger(first << selectBitCount | last);
      });
    };
    Val bytes = lookUpHalf(0);
    if (selectBitCount) {
      Val others = lookUpHalf(1);
      bytes = select(testBit(code[4]), others, bytes);
    }
    sink(4 * static_cast<int>(field) + quarter, bytes);
  }
}

void GroupUnpacker::unpackWide(ArrayRef<Val> digits, int half, int depth, Sink sink) {
  if (stream.getCodes().getCode().isUniform()) {
    for (auto [field, prefixes] : llvm::enumerate(joinDigits(digits)))
      for (int part : {0, 1})
        sink(slices.quarters * static_cast<int>(field) + 2 * half + part,
             interleaveHalves(prefixes, b.materialize(0, prefixes.getType()), 1, part));
    return;
  }
  IntegerCentroids centroids(b.capabilities, stream.getCodes().getCode(), depth, wide);
  for (auto [field, code] : llvm::enumerate(transpose(layout, digits))) {
    Index magnitude = buildIndex(b, ArrayRef(code).slice(1, depth - 1));
    Val sign = b.make<arith::ExtSIOp>(magnitude.bytes.getType(), testBit(code[0]));
    auto byte = [&](int shift) {
      return sign ^ lookUp(magnitude, [&](int m) { return centroids.getInteger(m) >> shift; });
    };
    Val low = byte(0), high = byte(8);
    for (int part : {0, 1})
      sink(4 * static_cast<int>(field) + 2 * half + part, interleaveHalves(low, high, 1, part));
  }
}

} // namespace mlir::readkv
