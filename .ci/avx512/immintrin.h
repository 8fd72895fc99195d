// Stands in for the compiler's header, so that the AVX2 build compiles the kernels' AVX-512 code:
// 16 lanes, with each intrinsic written out as Intel's guide defines it. See check-avx512.
#pragma once
#pragma GCC system_header
#include_next <immintrin.h>

#include <cstdint>
#include <cstdlib>

#define __AVX512F__ 1
#define __AVX512VNNI__ 1

namespace emulated {

// Builds a vector of type `Result` whose lanes in `mask` are lane(i), and the others 0.
template <class Result, class Lane>
inline Result lanes(unsigned mask, Lane lane) {
  Result result{};
  for (unsigned i = 0; i < sizeof(Result) / sizeof(result[0]); ++i) {
    if (mask >> i & 1) result[i] = lane(i);
  }
  return result;
}

template <class Item, class Vector>
inline void store(Item* to, unsigned mask, Vector v) {
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1) to[i] = v[i];
  }
}

inline __m512i madd(__m512i a, __m512i b) {
  const __v32hi x = (__v32hi)a, y = (__v32hi)b;
  const auto pair = [&](int i) { return 0u + x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1]; };
  return (__m512i)lanes<__v16su>(0xffff, pair);
}

inline unsigned zero_lanes(__v16si v) {
  unsigned mask = 0;
  for (int i = 0; i < 16; ++i) mask |= (v[i] == 0) << i;
  return mask;
}

inline float* aligned(float* p) {
  return reinterpret_cast<std::uintptr_t>(p) % 64 ? std::abort(), p : p;
}

}  // namespace emulated

#define LANES(Result, mask, value) emulated::lanes<Result>(mask, [&](int i) { return value; })

#undef _mm512_maskz_cvtps_ph
#undef _mm512_maskz_extractf32x8_ps
#undef _mm512_maskz_roundscale_ps
#define _mm256_mask_storeu_epi16(p, k, v) emulated::store(p, k, (__v16hu)(v))
#define _mm256_maskz_loadu_epi16(k, p) LANES(__v16hu, k, (p)[i])
#define _mm512_dpwssd_epi32(sum, a, b) ((__v16su)(sum) + (__v16su)emulated::madd(a, b))
#define _mm512_madd_epi16 emulated::madd
#define _mm512_mask_storeu_ps emulated::store
#define _mm512_maskz_cvtepu8_epi32(k, v) (__m512i) LANES(__v16si, k, ((__v16qu)(v))[i])
#define _mm512_maskz_cvtph_ps(k, v) LANES(__v16sf, k, _cvtsh_ss(((__v16hu)(v))[i]))
#define _mm512_maskz_cvtps_ph(k, v, mode) LANES(__v16hu, k, _cvtss_sh((v)[i], mode))
#define _mm512_maskz_extractf32x8_ps(k, v, half) LANES(__v8sf, k, (v)[8 * (half) + i])
#define _mm512_maskz_loadu_ps(k, p) LANES(__v16sf, k, (p)[i])
#define _mm512_maskz_permutexvar_ps(k, at, v) LANES(__v16sf, k, (v)[((__v16si)(at))[i] & 15])
#define _mm512_maskz_roundscale_ps(k, v, mode) LANES(__v16sf, k, __builtin_rintf((v)[i]))
#define _mm512_permutex2var_epi16(a, at, b) \
  __builtin_shuffle((__v32hi)(a), (__v32hi)(b), (__v32hi)(at))
#define _mm512_stream_ps(p, v) emulated::store(emulated::aligned(p), 0xffff, v)
#define _mm512_testn_epi32_mask(a, b) emulated::zero_lanes((__v16si)(a) & (__v16si)(b))
