// The intrinsics that the AVX-512 and VNNI leaves call, by SIMDe's portable code. Each function is
// named after LLVM's intrinsic, takes its operands in order, and leaves the result in place of the
// first. Operands are 64 bytes apart.
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/gfni.h>

void avx512_vpdpbusd_512(simde__m512i *x) { x[0] = simde_mm512_dpbusd_epi32(x[0], x[1], x[2]); }

void avx512_vpdpwssd_512(simde__m512i *x) { x[0] = simde_mm512_dpwssd_epi32(x[0], x[1], x[2]); }

void avx512_vpdpbusd_256(simde__m256i *x) { x[0] = simde_mm256_dpbusd_epi32(x[0], x[2], x[4]); }

void avx512_vpdpwssd_256(simde__m256i *x) { x[0] = simde_mm256_dpwssd_epi32(x[0], x[2], x[4]); }

// LLVM takes the table first, and Intel the indices.
void avx512_permvar_qi_512(simde__m512i *x) { x[0] = simde_mm512_permutexvar_epi8(x[1], x[0]); }

void avx512_vpermi2var_qi_512(simde__m512i *x) {
  x[0] = simde_mm512_permutex2var_epi8(x[0], x[1], x[2]);
}

void vgf2p8affineqb_512(simde__m512i *x) {
  const uint8_t constant = *(const uint8_t *)&x[2];
  x[0] = simde_mm512_xor_si512(simde_mm512_gf2p8affine_epi64_epi8(x[0], x[1], 0),
                               simde_mm512_set1_epi8((int8_t)constant));
}
