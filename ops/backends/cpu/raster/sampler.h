// Reads and writes the pixels of 8-bit RGBA pictures.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "core/simd.h"

namespace voxwarp::raster {

using u8 = std::uint8_t;
// A pixel's four channels.
using Colour = float __attribute__((vector_size(16)));
using Channels = std::int32_t __attribute__((vector_size(16)));

VOXWARP_INLINE Colour read(const u8* p) {
#if defined(__SSE4_1__)
  std::int32_t bytes;
  std::memcpy(&bytes, p, 4);
  return _mm_cvtepi32_ps(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes)));
#else
  return __builtin_convertvector((Channels{p[0], p[1], p[2], p[3]}), Colour);
#endif
}

VOXWARP_INLINE void copy(u8* to, const u8* from, i64 channels) {
  std::memcpy(to, from, 3);
  if (channels == 4) to[3] = from[3];
}

VOXWARP_INLINE void write(u8* p, Colour colour, i64 channels) {
#if defined(__SSE2__)
  const __m128i words = _mm_packs_epi32(_mm_cvtps_epi32(colour), __m128i{});
  const std::int32_t levels = _mm_cvtsi128_si32(_mm_packus_epi16(words, words));
  copy(p, reinterpret_cast<const u8*>(&levels), channels);
#else
  for (int c = 0; c < channels; ++c) p[c] = u8(std::clamp(colour[c], 0.0f, 255.0f) + 0.5f);
#endif
}

// Places are rounded to 1/1024 of a pixel, so that the taps' weights can be looked up.
constexpr int kFractionBits = 10, kFractions = 1 << kFractionBits;
constexpr int kLongestSide = 1 << 20, kNowhere = std::numeric_limits<int>::min();

VOXWARP_INLINE int fixed(float place) {
  const float scaled = place * kFractions;
  return std::abs(scaled) < 2e9f ? int(scaled + std::copysign(0.5f, scaled)) : kNowhere;
}

inline const auto kWeights = [] {
  std::array<std::array<float, 4>, kFractions> table{};
  for (int i = 0; i < kFractions; ++i) {
    const float t = float(i) / kFractions, u = 1 - t;
    table[i] = {-0.5f * t * u * u, 1 + t * t * (1.5f * t - 2.5f), 1 + u * u * (1.5f * u - 2.5f),
                -0.5f * u * t * t};
  }
  return table;
}();

// Catmull-Rom interpolation at `fixed` places, with the picture's outer pixels repeated beyond it.
class Sampler {
 public:
  Sampler(const u8* data, i64 height, i64 width) : data_(data), height_(height), width_(width) {
    if (!height_ || !width_) throw std::invalid_argument("the picture is empty");
    if (std::max(height_, width_) > kLongestSide) throw std::invalid_argument("too long a picture");
  }

  VOXWARP_INLINE Colour operator()(int x, int y) const {
    const u8* row = first_tap(x, y);
    if (!row) return near_edge(x, y);
    const auto &across = kWeights[x & (kFractions - 1)], &down = kWeights[y & (kFractions - 1)];
#if defined(__AVX512F__)
    __m512 sum{};
    for (int j = 0; j < 4; ++j, row += width_ * 4) {
      const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(row));
      sum += down[j] * to_float((Ints)_mm512_maskz_cvtepu8_epi32(0xffff, bytes));
    }
    const Ints columns = lane_numbers() / 4;
    sum *= _mm512_maskz_permutexvar_ps(0xffff, (__m512i)columns, load(across.data(), 4));
    return fold(_mm512_maskz_extractf32x8_ps(0xff, sum, 0) +
                _mm512_maskz_extractf32x8_ps(0xff, sum, 1));
#elif defined(__AVX2__)
    __m256 first{}, second{};
    for (int j = 0; j < 4; ++j, row += width_ * 4) {
      first += down[j] * two_pixels(row), second += down[j] * two_pixels(row + 8);
    }
    const __m256 weights = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(across.data()));
    const Ints columns = lane_numbers() / 4;
    return fold(first * _mm256_permutevar_ps(weights, (__m256i)columns) +
                second * _mm256_permutevar_ps(weights, (__m256i)(columns + 2)));
#else
    Colour sum{};
    for (int j = 0; j < 4; ++j, row += width_ * 4) {
      sum += down[j] * (across[0] * read(row) + across[1] * read(row + 4) +
                        across[2] * read(row + 8) + across[3] * read(row + 12));
    }
    return sum;
#endif
  }

  // True only if all that a sample would read is transparent.
  VOXWARP_INLINE bool is_clear(int x, int y) const {
    const u8* row = first_tap(x, y);
    if (!row || row[3]) return false;
    typedef u8 Bytes __attribute__((vector_size(16), aligned(1)));
    Bytes any{};
    for (int j = 0; j < 4; ++j) any |= *reinterpret_cast<const Bytes*>(row + j * width_ * 4);
    return !(any[3] | any[7] | any[11] | any[15]);
  }

 private:
#if defined(__AVX2__)
  static VOXWARP_INLINE __m256 two_pixels(const u8* p) {
    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(p));
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes));
  }

  static VOXWARP_INLINE Colour fold(__m256 pair) {
    return _mm256_castps256_ps128(pair) + _mm256_extractf128_ps(pair, 1);
  }
#endif

  // Null if a tap lies outside the picture.
  VOXWARP_INLINE const u8* first_tap(int x, int y) const {
    const i64 left = (x >> kFractionBits) - 1, top = (y >> kFractionBits) - 1;
    if (left < 0 || top < 0 || left + 4 > width_ || top + 4 > height_) return nullptr;
    return data_ + (top * width_ + left) * 4;
  }

  __attribute__((noinline)) Colour near_edge(int x, int y) const {
    if (x == kNowhere || y == kNowhere) return Colour{};
    const auto &across = kWeights[x & (kFractions - 1)], &down = kWeights[y & (kFractions - 1)];
    Colour sum{};
    for (int j = 0; j < 4; ++j) {
      const i64 row = std::clamp<i64>((y >> kFractionBits) - 1 + j, 0, height_ - 1);
      for (int i = 0; i < 4; ++i) {
        const i64 column = std::clamp<i64>((x >> kFractionBits) - 1 + i, 0, width_ - 1);
        sum += down[j] * across[i] * read(data_ + (row * width_ + column) * 4);
      }
    }
    return sum;
  }

  const u8* data_;
  i64 height_, width_;
};

}  // namespace voxwarp::raster
