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

// As a little-endian word.
VOXWARP_INLINE std::uint32_t packed(Colour colour) {
#if defined(__SSE2__)
  const __m128i words = _mm_packs_epi32(_mm_cvtps_epi32(colour), __m128i{});
  return _mm_cvtsi128_si32(_mm_packus_epi16(words, words));
#else
  std::uint32_t levels = 0;
  for (int c = 0; c < 4; ++c) {
    levels |= std::uint32_t(std::clamp(colour[c], 0.0f, 255.0f) + 0.5f) << 8 * c;
  }
  return levels;
#endif
}

VOXWARP_INLINE void write(u8* p, Colour colour, i64 channels) {
  const std::uint32_t levels = packed(colour);
  copy(p, reinterpret_cast<const u8*>(&levels), channels);
}

VOXWARP_INLINE bool all(Ints mask) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_movemask_epi8((__m256i)mask) == -1;
#else
  int every = -1;
  for (int i = 0; i < kLanes; ++i) every &= mask[i];
  return every;
#endif
}

// Places are rounded to 1/1024 of a pixel, so that the taps' weights can be looked up.
constexpr int kFractionBits = 10, kFractions = 1 << kFractionBits;
constexpr int kLongestSide = 1 << 20, kNowhere = std::numeric_limits<int>::min();

VOXWARP_INLINE int fixed(float place) {
  const float scaled = place * kFractions;
  return std::abs(scaled) < 2e9f ? int(scaled + std::copysign(0.5f, scaled)) : kNowhere;
}

VOXWARP_INLINE Ints fixed(Vec places) {
  const Vec scaled = places * float(kFractions);
  const Ints known = vabs(scaled) < 2e9f;
  return known ? to_int(vround(known ? scaled : Vec{})) : kNowhere + Ints{};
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

// The same in whole numbers, which add up to `kWhole`.
constexpr int kWhole = 1 << 14;
inline const auto kWholeWeights = [] {
  std::array<std::array<std::int16_t, 4>, kFractions> table{};
  for (int i = 0; i < kFractions; ++i) {
    float sum = 0;
    for (int k = 0, given = 0; k < 4; given += table[i][k++]) {
      table[i][k] = std::lround((sum += kWeights[i][k]) * kWhole) - given;
    }
  }
  return table;
}();

// Catmull-Rom interpolation at `fixed` places, with the picture's outer pixels repeated beyond it.
class Sampler {
 public:
  Sampler(const u8* data, i64 height, i64 width) : data_(data), height_(height), width_(width) {
    if (!height_ || !width_) throw std::invalid_argument("the picture is empty");
    if (std::max(height_, width_) > kLongestSide || height_ * width_ >> 31) {
      throw std::invalid_argument("too large a picture");
    }
  }

  VOXWARP_INLINE Colour operator()(int x, int y) const {
    const u8* row = first_tap(x, y);
    return row ? from_tap(row, x, y) : near_edge(x, y);
  }

  // Where the samples' first taps lie, in pixels from the picture's first, or -1 near its edge.
  VOXWARP_INLINE Ints first_taps(Ints x, Ints y) const {
    const Ints left = (x >> kFractionBits) - 1, top = (y >> kFractionBits) - 1;
    const Ints inside =
        (left >= 0) & (top >= 0) & (left < int(width_) - 3) & (top < int(height_) - 3);
    return ((top & inside) * int(width_) + left) | ~inside;
  }

  VOXWARP_INLINE const u8* pixel(i64 number) const { return data_ + 4 * number; }

  VOXWARP_INLINE Colour from_tap(const u8* row, int x, int y) const {
    [[maybe_unused]] const auto& across = kWeights[x & (kFractions - 1)];
    const auto& down = kWeights[y & (kFractions - 1)];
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
    // Each half of a vector adds up two neighbours, in whole numbers.
    const __m256i neighbours = _mm256_setr_epi16(-256, -252, -255, -251, -254, -250, -253, -249,
                                                 -248, -244, -247, -243, -246, -242, -245, -241);
    const __m256i weights = _mm256_permutevar8x32_epi32(
        _mm256_castsi128_si256(_mm_loadl_epi64(
            reinterpret_cast<const __m128i*>(kWholeWeights[x & (kFractions - 1)].data()))),
        (__m256i)(lane_numbers() / 4));
    __m256 sum{};
    for (int j = 0; j < 4; ++j, row += width_ * 4) {
      const __m256i bytes =
          _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(row)));
      const __m256i pairs = _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, neighbours), weights);
      sum += down[j] * _mm256_cvtepi32_ps(pairs);
    }
    return fold(sum) * (1.0f / kWhole);
#else
    Colour sum{};
    for (int j = 0; j < 4; ++j, row += width_ * 4) {
      sum += down[j] * (across[0] * read(row) + across[1] * read(row + 4) +
                        across[2] * read(row + 8) + across[3] * read(row + 12));
    }
    return sum;
#endif
  }

  // True only if all that a sample reads from this first tap on is transparent.
  VOXWARP_INLINE bool is_clear(const u8* row) const {
    if (row[3]) return false;
    typedef u8 Bytes __attribute__((vector_size(16), aligned(1)));
    Bytes any{};
    for (int j = 0; j < 4; ++j) any |= *reinterpret_cast<const Bytes*>(row + j * width_ * 4);
    return !(any[3] | any[7] | any[11] | any[15]);
  }

 private:
#if defined(__AVX2__)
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

// The same for a picture of one byte a pixel.
class GreySampler {
 public:
  GreySampler(const u8* data, i64 height, i64 width) : data_(data), height_(height), width_(width) {
    if (!height_ || !width_) throw std::invalid_argument("the picture is empty");
  }

  VOXWARP_INLINE u8 operator()(int x, int y) const {
    const i64 left = (x >> kFractionBits) - 1, top = (y >> kFractionBits) - 1;
    const auto& down = kWeights[y & (kFractions - 1)];
    Colour sums{}, across;
    if (left >= 0 && top >= 0 && left + 4 <= width_ && top + 4 <= height_) {
      for (int j = 0; j < 4; ++j) sums += down[j] * read(data_ + (top + j) * width_ + left);
    } else if (x != kNowhere && y != kNowhere) {
      for (int j = 0; j < 4; ++j) {
        const u8* row = data_ + std::clamp<i64>(top + j, 0, height_ - 1) * width_;
        u8 taps[4];
        for (int i = 0; i < 4; ++i) taps[i] = row[std::clamp<i64>(left + i, 0, width_ - 1)];
        sums += down[j] * read(taps);
      }
    }
    std::memcpy(&across, kWeights[x & (kFractions - 1)].data(), sizeof across);
    sums *= across;
    return std::clamp(int((sums[0] + sums[2]) + (sums[1] + sums[3]) + 0.5f), 0, 255);
  }

 private:
  const u8* data_;
  i64 height_, width_;
};

}  // namespace voxwarp::raster
