// One vector type, as wide as the instruction set that this file is compiled for.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define VOXWARP_INLINE inline __attribute__((always_inline))
#define VOXWARP_UNROLL _Pragma("GCC unroll 32")

namespace voxwarp {

using i64 = std::int64_t;

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(kLanes * 4)));
// Comparing two vectors gives this type, with all bits set where true. `mask ? a : b` selects.
using Ints = std::int32_t __attribute__((vector_size(kLanes * 4)));
using Lanes = std::make_integer_sequence<int, kLanes>;

constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

// Returns the same pointer in a way that the compiler can't see through. That keeps it from
// reordering what is done through it, or from keeping a register for each derived address.
template <class T>
VOXWARP_INLINE T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

VOXWARP_INLINE Vec splat(float x) { return x - Vec{}; }
VOXWARP_INLINE Vec to_float(Ints x) { return __builtin_convertvector(x, Vec); }
VOXWARP_INLINE Ints to_int(Vec x) { return __builtin_convertvector(x, Ints); }

template <int... I>
VOXWARP_INLINE Ints lane_numbers(std::integer_sequence<int, I...>) {
  return Ints{I...};
}
VOXWARP_INLINE Ints lane_numbers() { return lane_numbers(Lanes{}); }

// This is a typedef because Clang ignores the alignment in a `using`.
typedef float UnalignedVec __attribute__((vector_size(kLanes * 4), aligned(4)));
VOXWARP_INLINE Vec load(const float* p) { return *reinterpret_cast<const UnalignedVec*>(p); }
VOXWARP_INLINE void store(float* p, Vec v) { *reinterpret_cast<UnalignedVec*>(p) = v; }

// Loads the first n lanes, 0 <= n <= kLanes. The rest are 0, and their memory is not touched.
VOXWARP_INLINE Vec load(const float* p, i64 n) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << n) - 1), p);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(p, (__m256i)(lane_numbers() < static_cast<int>(n)));
#else
  return Vec{n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, n > 3 ? p[3] : 0};
#endif
}

VOXWARP_INLINE void store(float* p, Vec v, i64 n) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(p, static_cast<__mmask16>((1u << n) - 1), v);
#elif defined(__AVX2__)
  // Stores in pieces, because AMD processors take tens of cycles for AVX2's masked store.
  if (n == kLanes) return store(p, v);
  __m128 rest = _mm256_castps256_ps128(v);
  if (n & 4) _mm_storeu_ps(p, rest), rest = _mm256_extractf128_ps(v, 1), p += 4;
  if (n & 2) std::memcpy(p, &rest, 8), rest = _mm_movehl_ps(rest, rest), p += 2;
  if (n & 1) _mm_store_ss(p, rest);
#else
  if (n > 0) p[0] = v[0];
  if (n > 1) p[1] = v[1];
  if (n > 2) p[2] = v[2];
  if (n > 3) p[3] = v[3];
#endif
}

// Stores past the caches. `p` is aligned to a vector; end a task with `stream_fence`.
VOXWARP_INLINE void stream(float* p, Vec v) {
#if defined(__AVX512F__)
  _mm512_stream_ps(p, v);
#elif defined(__AVX2__)
  _mm256_stream_ps(p, v);
#elif defined(__SSE2__)
  _mm_stream_ps(p, v);
#else
  store(p, v);
#endif
}

VOXWARP_INLINE void stream_fence() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

// Copies past the caches, for results too large to stay in them.
inline void stream_copy(void* to, const void* from, i64 bytes) {
  constexpr i64 kLine = 64;
  auto* dst = static_cast<char*>(to);
  auto* src = static_cast<const char*>(from);
  i64 done = -reinterpret_cast<std::uintptr_t>(dst) % kLine;
  if (done + kLine > bytes) done = bytes;
  if (done) std::memcpy(dst, src, done);
  for (; done + kLine <= bytes; done += kLine) {
    for (i64 at = done; at < done + kLine; at += sizeof(Vec)) {
      Vec v;
      std::memcpy(&v, src + at, sizeof v);
      stream(reinterpret_cast<float*>(dst + at), v);
    }
  }
  if (done < bytes) std::memcpy(dst + done, src + done, bytes - done);
}

// Results of this many bytes would be gone from the caches before they are read.
constexpr i64 kStreamBytes = 24 << 20;

// Both give `b` where either is NaN.
VOXWARP_INLINE Vec vmin(Vec a, Vec b) { return a < b ? a : b; }
VOXWARP_INLINE Vec vmax(Vec a, Vec b) { return a > b ? a : b; }
VOXWARP_INLINE Vec vabs(Vec x) { return (Vec)((Ints)x & 0x7fffffff); }

VOXWARP_INLINE float largest_lane(Vec x) {
  float largest = x[0];
  for (int i = 1; i < kLanes; ++i) largest = x[i] > largest ? x[i] : largest;
  return largest;
}

// Rounds to the nearest integer, with ties to even.
VOXWARP_INLINE Vec vround(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  const Vec whole = splat(8388608.0f);  // Floats this large have no fraction.
  const Vec rounded = (vabs(x) + whole) - whole;
  return vabs(x) < whole ? (x < 0 ? -rounded : rounded) : x;
#endif
}

VOXWARP_INLINE Vec vfloor(Vec x) {
  const Vec rounded = vround(x);
  return rounded > x ? rounded - 1 : rounded;
}

// Computes exp(x) within 2 ulp for x in [-87, 88], and saturates outside. NaN stays NaN.
VOXWARP_INLINE Vec vexp(Vec x) {
  x = vmin(splat(88.0f), vmax(splat(-87.0f), x));
  const Vec n = vround(x * 1.44269504f);
  const Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  Vec p = r * (1.0f / 5040) + 1.0f / 720;
  p = p * r + 1.0f / 120;
  p = p * r + 1.0f / 24;
  p = p * r + 1.0f / 6;
  p = p * r + 0.5f;
  p = (p * r + 1) * r + 1;
  return p * (Vec)((to_int(n) + 127) << 23);
}

// Takes the lanes Start, Start + 2, Start + 4... of `a` followed by `b`.
template <int Start, int... I>
VOXWARP_INLINE Vec every_other(Vec a, Vec b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (2 * I + Start)...);
#else
  return __builtin_shuffle(a, b, Ints{(2 * I + Start)...});
#endif
}
VOXWARP_INLINE Vec even_lanes(Vec a, Vec b) { return every_other<0>(a, b, Lanes{}); }
VOXWARP_INLINE Vec odd_lanes(Vec a, Vec b) { return every_other<1>(a, b, Lanes{}); }

}  // namespace voxwarp
