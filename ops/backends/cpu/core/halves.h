// Loads and stores vectors as float16. Stores round to the nearest value.
#pragma once

#include "core/simd.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace voxwarp {

using Half = std::uint16_t;
using Halves = Half __attribute__((vector_size(kLanes * 2)));

VOXWARP_INLINE Vec widen(Halves h) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, (__m256i)h);
#elif defined(__AVX2__)
  return _mm256_cvtph_ps((__m128i)h);
#elif defined(__aarch64__)
  return (Vec)vcvt_f32_f16((float16x4_t)h);
#else
  const Ints bits = __builtin_convertvector(h, Ints), size = bits & 0x7fff;
  const Ints normal = (size << 13) + (size >= 0x7c00 ? Ints{} + (224 << 23) : Ints{} + (112 << 23));
  const Vec value = size < 0x400 ? to_float(size) * 0x1p-24f : (Vec)normal;
  return bits > 0x7fff ? -value : value;
#endif
}

VOXWARP_INLINE Halves narrow(Vec v) {
#if defined(__AVX512F__)
  return (Halves)_mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
  return (Halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__aarch64__)
  return (Halves)vcvt_f16_f32((float32x4_t)v);
#else
  // Floats from 0.5 to 1 lie as far apart as the smallest halves do.
  const Vec size = vabs(v);
  const Ints tiny = (Ints)(size + 0.5f) - (Ints)splat(0.5f), bits = (Ints)size - (112 << 23);
  const Ints normal = (bits + 0xfff + (bits >> 13 & 1)) >> 13;
  const Ints huge = size == size ? Ints{} + 0x7c00 : Ints{} + 0x7e00;
  const Ints half = size < 0x1p-14f ? tiny : size < 65520 ? normal : huge;
  return __builtin_convertvector(half | ((Ints)v >> 16 & 0x8000), Halves);
#endif
}

// Rounds to the 11 bits that a half has, so that storing it rounds no more.
VOXWARP_INLINE Vec shorten(Vec v) { return (Vec)(((Ints)v + 0x1000) & ~0x1fff); }

VOXWARP_INLINE Vec load(const Half* p) {
  Halves h;
  std::memcpy(&h, p, sizeof h);
  return widen(h);
}

VOXWARP_INLINE void store(Half* p, Vec v) {
  const Halves h = narrow(v);
  std::memcpy(p, &h, sizeof h);
}

// These touch only the first n lanes, as those for floats do.
VOXWARP_INLINE Vec load(const Half* p, i64 n) {
#if defined(__AVX512F__)
  return widen((Halves)_mm256_maskz_loadu_epi16(static_cast<__mmask16>((1u << n) - 1), p));
#else
  Halves h{};
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < n) h[i] = p[i];
  }
  return widen(h);
#endif
}

VOXWARP_INLINE void store(Half* p, Vec v, i64 n) {
  const Halves h = narrow(v);
#if defined(__AVX512F__)
  _mm256_mask_storeu_epi16(p, static_cast<__mmask16>((1u << n) - 1), (__m256i)h);
#else
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < n) p[i] = h[i];
  }
#endif
}

// Stores past the caches, where the processor can do that with so few bytes.
VOXWARP_INLINE void stream(Half* p, Vec v) {
#if defined(__AVX512F__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(p), (__m256i)narrow(v));
#elif defined(__AVX2__)
  _mm_stream_si128(reinterpret_cast<__m128i*>(p), (__m128i)narrow(v));
#else
  store(p, v);
#endif
}

}  // namespace voxwarp
