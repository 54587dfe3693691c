#include "machine/GlobalMemory.h"

#include "Error.h"
#include "machine/Poison.h"

#include <cstring>

namespace ptxsim {
namespace {

constexpr uint64_t kAlignment = 256;
/// An odd multiple of the alignment, so that addresses are no better aligned than CUDA promises.
constexpr uint64_t kGap = (uint64_t{1} << 24) + kAlignment;

} // namespace

GlobalMemory::Handle GlobalMemory::allocate(uint64_t bytes, Space space) {
  if (bytes > getFreeBytes())
    throw Error(Status::OutOfMemory);
  auto storage = std::make_unique_for_overwrite<std::byte[]>(bytes);
  std::memset(storage.get(), kPoisonByte, bytes);
  Allocation &allocation = allocations[nextAddress];
  allocation = {nextAddress, bytes, space, std::move(storage)};
  nextAddress += (bytes + kAlignment - 1) / kAlignment * kAlignment + kGap;
  usedBytes += bytes;
  return {&allocation, Deleter{this}};
}

void GlobalMemory::Deleter::operator()(const Allocation *allocation) const {
  memory->usedBytes -= allocation->bytes;
  memory->allocations.erase(memory->allocations.find(allocation->address));
}

const Allocation *GlobalMemory::find(uint64_t address, uint64_t bytes) const {
  const Allocation *candidate = findNearestBelow(address);
  return candidate && candidate->contains(address, bytes) ? candidate : nullptr;
}

const Allocation *GlobalMemory::findNearestBelow(uint64_t address) const {
  const auto above = allocations.upper_bound(address);
  return above == allocations.begin() ? nullptr : &std::prev(above)->second;
}

} // namespace ptxsim
