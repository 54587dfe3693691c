#include "driver/Chip.h"

#include <utility>

namespace ptxsim {
namespace {

constexpr int kKiB = 1024;
constexpr int kMiB = 1024 * kKiB;

constexpr Chip kChips[] = {
    {"sm_80", 80, 108, 2048, 32, 163 * kKiB, 40 * kMiB},    // A100
    {"sm_86", 86, 82, 1536, 16, 99 * kKiB, 6 * kMiB},       // RTX 3090
    {"sm_89", 89, 128, 1536, 24, 99 * kKiB, 72 * kMiB},     // RTX 4090
    {"sm_90", 90, 132, 2048, 32, 227 * kKiB, 50 * kMiB},    // H100
    {"sm_100", 100, 148, 2048, 32, 227 * kKiB, 126 * kMiB}, // B200
    {"sm_120", 120, 170, 1536, 24, 99 * kKiB, 96 * kMiB},   // RTX 5090
};

/// Each driver version with the PTX ISA version that it introduced, in ascending order.
constexpr std::pair<int, int> kPtxVersions[] = {
    {11000, 70}, {11010, 71}, {11020, 72}, {11030, 73}, {11040, 74}, {11050, 75}, {11060, 76},
    {11070, 77}, {11080, 78}, {12000, 80}, {12010, 81}, {12020, 82}, {12030, 83}, {12040, 84},
    {12050, 85}, {12070, 86}, {12080, 87}, {12090, 88}, {13000, 90},
};

} // namespace

const Chip *Chip::find(std::string_view name) {
  for (const Chip &chip : kChips)
    if (chip.name == name)
      return &chip;
  return nullptr;
}

std::optional<int> Chip::getAttribute(int attributeId) const {
  const std::pair<int, uint32_t> attributes[] = {
      {1, kMaxThreadsPerBlock},
      {2, kMaxBlockShape[0]},
      {3, kMaxBlockShape[1]},
      {4, kMaxBlockShape[2]},
      {5, kMaxGrid[0]},
      {6, kMaxGrid[1]},
      {7, kMaxGrid[2]},
      {8, kDefaultSharedBytes},
      {9, 64 * kKiB},  // Constant memory
      {10, 32},        // Warp size
      {12, 64 * kKiB}, // Registers of a block
      {16, multiprocessorCount},
      {38, l2Bytes},
      {39, threadsPerMultiprocessor},
      {75, capability / 10},
      {76, capability % 10},
      {81, sharedBytesPerBlock + kKiB}, // Shared memory of a multiprocessor
      {82, 64 * kKiB},                  // Registers of a multiprocessor
      {97, sharedBytesPerBlock},
      {106, blocksPerMultiprocessor},
      {111, kKiB}, // Shared memory that the driver reserves for each block
  };
  for (const auto &[id, value] : attributes)
    if (id == attributeId)
      return value;
  return std::nullopt;
}

int getMaxPtxVersion(int driverVersion) {
  int maxVersion = 0;
  for (const auto &[driver, ptx] : kPtxVersions)
    if (driver <= driverVersion)
      maxVersion = ptx;
  return maxVersion;
}

} // namespace ptxsim
