#include "host/Cpu.h"

#include <array>
#include <cstring>
#include <fmt/format.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#else
#include <fstream>
#include <sys/auxv.h>
#endif

namespace readkv {
namespace {

#ifdef __x86_64__

enum Register { Eax, Ebx, Ecx, Edx };

/// Zeros for a leaf that the processor lacks.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf = 0) {
  std::array<unsigned, 4> result{};
  __get_cpuid_count(leaf, subleaf, &result[Eax], &result[Ebx], &result[Ecx], &result[Edx]);
  return result;
}

// Bits of XCR0: the registers that the OS saves on a context switch.
constexpr uint64_t kYmm = 0x06;
constexpr uint64_t kZmm = 0xe6;

[[gnu::target("xsave")]] uint64_t getSavedRegisterMask() {
  return cpuid(1)[Ecx] & bit_OSXSAVE ? _xgetbv(0) : 0;
}

struct Feature {
  const char *name;
  unsigned bit;
  uint64_t registers;
};

std::string getBrandName() {
  const std::array parts{cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004)};
  const auto *text = reinterpret_cast<const char *>(parts.data());
  std::string name(text, strnlen(text, sizeof parts));
  return name.erase(name.find_last_not_of(' ') + 1);
}

Cpu detectCpu() {
  const auto basic = cpuid(1);
  const auto extended = cpuid(7);
  const auto newest = cpuid(7, 1);
  const uint64_t saved = getSavedRegisterMask();
  const Feature features[] = {
      {"ssse3", basic[Ecx] & bit_SSSE3, 0},
      {"sse4.2", basic[Ecx] & bit_SSE4_2, 0},
      {"avx", basic[Ecx] & bit_AVX, kYmm},
      {"fma", basic[Ecx] & bit_FMA, kYmm},
      {"f16c", basic[Ecx] & bit_F16C, kYmm},
      {"bmi", extended[Ebx] & bit_BMI, 0},
      {"bmi2", extended[Ebx] & bit_BMI2, 0},
      {"avx2", extended[Ebx] & bit_AVX2, kYmm},
      {"avx512f", extended[Ebx] & bit_AVX512F, kZmm},
      {"avx512bw", extended[Ebx] & bit_AVX512BW, kZmm},
      {"avx512dq", extended[Ebx] & bit_AVX512DQ, kZmm},
      {"avx512vl", extended[Ebx] & bit_AVX512VL, kZmm},
      {"avx512vbmi", extended[Ecx] & bit_AVX512VBMI, kZmm},
      {"avx512vbmi2", extended[Ecx] & bit_AVX512VBMI2, kZmm},
      {"avx512vnni", extended[Ecx] & bit_AVX512VNNI, kZmm},
      {"gfni", extended[Ecx] & bit_GFNI, 0},
      {"avxvnni", newest[Eax] & bit_AVXVNNI, kYmm},
  };

  Cpu cpu;
  cpu.name = getBrandName();
  cpu.features = {"sse2"};
  for (const Feature &feature : features)
    if (feature.bit && (saved & feature.registers) == feature.registers)
      cpu.features.emplace_back(feature.name);
  // The vendor, the model and every word of feature bits. EBX of leaf 1 names the core.
  const std::array<uint64_t, 10> words{
      cpuid(0)[Ebx], basic[Eax],    basic[Ecx],    basic[Edx],
      extended[Ebx], extended[Ecx], extended[Edx], cpuid(0x80000001)[Ecx],
      newest[Eax],   saved};
  cpu.identity = fmt::format("{:x}", fmt::join(words, "-"));
  return cpu;
}

#else

Cpu detectCpu() {
  // The implementer, part and revision. It stays empty where /sys is not mounted.
  std::string model;
  std::ifstream("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") >> model;
  std::vector<std::string> features{"neon"};
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
    features.emplace_back("dotprod");
  return {.name = fmt::format("AArch64 {}", model),
          .identity = fmt::format("{}-{:x}-{:x}", model, getauxval(AT_HWCAP), getauxval(AT_HWCAP2)),
          .features = features};
}

#endif

} // namespace

const Cpu &Cpu::getHost() {
  static const Cpu cpu = detectCpu();
  return cpu;
}

} // namespace readkv
