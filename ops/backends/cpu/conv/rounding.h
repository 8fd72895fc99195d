// Measures rows of floats and rounds them to pairs, for the products of integers.h.
#pragma once

#include <vector>

#include "conv/integers.h"

namespace voxwarp {

// Returns the sum of each vector's lanes. Vectors from `Count` on are taken to be 0.
template <int Count = kLanes>
VOXWARP_INLINE Vec lane_sums(const Vec* vectors) {
  Vec v[kLanes] = {};
  VOXWARP_UNROLL
  for (int i = 0; i < Count; ++i) v[i] = vectors[i];
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Shuffles across the halves of a vector are slow here, so only the last round has them.
  VOXWARP_UNROLL
  for (int left = 4; left > 1; left /= 2) {
    VOXWARP_UNROLL
    for (int i = 0; i < left; ++i) {
      const Vec a = v[2 * i], b = v[2 * i + 1];
      const Vec sum = _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
      v[i] = i * kLanes < Count * left ? sum : Vec{};
    }
  }
  return _mm256_blend_ps(v[0], v[1], 0xf0) + _mm256_permute2f128_ps(v[0], v[1], 0x21);
#else
  VOXWARP_UNROLL
  for (int left = kLanes / 2; left > 0; left /= 2) {
    VOXWARP_UNROLL
    for (int i = 0; i < left; ++i) {
      const Vec a = v[2 * i], b = v[2 * i + 1];
      v[i] = i * kLanes < Count * left ? even_lanes(a, b) + odd_lanes(a, b) : Vec{};
    }
  }
  return v[0];
#endif
}

// Returns the factors that take rows with these squared lengths to just under `length`. A factor is
// 0 where float32 can't hold the square well, and `careful_factor` must find it.
VOXWARP_INLINE Vec quick_factors(Vec squares, float length) {
  const Vec x = squares + 1e-36f, guess = (Vec)(0x5f3759df - ((Ints)x >> 1));
  // This is up to 0.2% too small, since Newton's method comes from below.
  const Vec inverse_root = guess * (1.5f - 0.5f * (x * guess) * guess);
  return squares < 1e37f ? length * inverse_root : Vec{};
}

// Returns the factor for a row's squared length, or NaN if that is not finite.
float careful_factor(double squares, float length);

VOXWARP_INLINE bool any_zero(Vec x) {
#if defined(__AVX512F__)
  return _mm512_testn_epi32_mask((__m512i)x, (__m512i)x);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((Vec)(x == 0));
#else
  return x[0] == 0 || x[1] == 0 || x[2] == 0 || x[3] == 0;
#endif
}

// Multiplies two vectors of channels by `factor`, and rounds them to one vector of pairs.
VOXWARP_INLINE Vec to_pairs(Vec first, Vec second, Vec factor) {
  // Floats this large have no fraction, and their low bits are those of the integer that is added.
  const Vec large = splat(0x1.8p23f), a = first * factor + large, b = second * factor + large;
#if defined(__AVX512F__)
  const Ints even_halves = lane_numbers() * 0x40004 + 0x20000;
  return (Vec)_mm512_permutex2var_epi16((__m512i)a, (__m512i)even_halves, (__m512i)b);
#elif defined(__AVX2__)
  const Ints mixed =
      (Ints)_mm256_packus_epi32((__m256i)((Ints)a & 0xffff), (__m256i)((Ints)b & 0xffff));
  return (Vec)_mm256_permute4x64_epi64((__m256i)mixed, 0xd8);
#else
  return (Vec)(((Ints)even_lanes(a, b) & 0xffff) | (Ints)odd_lanes(a, b) << 16);
#endif
}

// Rounds rows whose channels lie side by side.
class Rounder {
 public:
  // `balance` has a factor for each channel, or is empty. Rows are taken to just under `length`.
  Rounder(i64 channels, std::vector<float> balance, float length);

  // Finds each row's factor. Whole vectors of factors are written.
  void measure(const float* from, i64 rows, float* factors) const;

  // Writes whole vectors, so a row's pairs may spill into the place of the next.
  void round(const float* from, i64 rows, const float* factors, float* to, i64 to_stride) const;

 private:
  template <bool Balanced, bool Whole>
  Vec squared_lengths(const float* from, i64 rows) const;
  template <bool Balanced>
  void round(const float* from, i64 rows, const float* factors, float* to, i64 to_stride) const;

  i64 channels_;
  std::vector<float> balance_;
  float length_;
};

// Turns factors into units, a whole vector at a time.
inline void to_units(float* factors, i64 count) {
  for (i64 i = 0; i < count; i += kLanes) store(factors + i, 1 / load(factors + i));
}

}  // namespace voxwarp
