#include "checks/kernels/Portable.h"
#include "checks/Harness.h"

#include <algorithm>

namespace checks {
namespace {

class Portable : public DeviceTest {
protected:
  static void expectSameAsHost(const char *name, uint32_t (*function)(uint32_t)) {
    // Neither the block size nor the element count is a multiple of the warp size.
    constexpr int kCount = 1000;
    const std::vector<uint32_t> inputs = generateRandomWords(kCount);
    std::vector<uint32_t> expected(kCount);
    std::transform(inputs.begin(), inputs.end(), expected.begin(), function);
    for (const char *file : {"Portable", "PortableLlvm"}) {
      const Buffer<uint32_t> out(kCount);
      checkResult(launchKernel(getFunction(loadPtxFile(file), name), {14, 75}, Buffer(inputs), out,
                               kCount));
      EXPECT_EQ(out.read(), expected) << file;
    }
  }
};

#define PORTABLE_TEST(name)                                                                        \
  TEST_F(Portable, name) { expectSameAsHost(#name, portable::name); }
PORTABLE_FUNCTIONS(PORTABLE_TEST)

} // namespace
} // namespace checks
