// Turns channels-last pixels into a line for each channel, and back.
#pragma once

#include "core/unzip.h"

namespace voxwarp {

// `to_lines` turns kTurned channels of kLanes pixels into a vector for each of the first `left`,
// and `to_pixels` does the reverse. Both touch kTurned channels of each pixel.
#if defined(__AVX2__) && !defined(__AVX512F__)
// Shuffles across the halves of a vector are slow here, so loads and stores do that part.
constexpr int kTurned = 4;

VOXWARP_INLINE void transpose_halves(Vec (&v)[4]) {
  const Vec a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpackhi_ps(v[0], v[1]);
  const Vec c = _mm256_unpacklo_ps(v[2], v[3]), d = _mm256_unpackhi_ps(v[2], v[3]);
  v[0] = _mm256_shuffle_ps(a, c, 0x44), v[1] = _mm256_shuffle_ps(a, c, 0xee);
  v[2] = _mm256_shuffle_ps(b, d, 0x44), v[3] = _mm256_shuffle_ps(b, d, 0xee);
}

VOXWARP_INLINE void to_lines(const float* pixels, i64 channels, float* lines, i64 pitch, i64 left) {
  Vec v[4];
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(pixels + i * channels));
    v[i] = _mm256_insertf128_ps(low, _mm_loadu_ps(pixels + (i + 4) * channels), 1);
  }
  transpose_halves(v);
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (i < left) store(lines + i * pitch, v[i]);
  }
}

VOXWARP_INLINE void to_pixels(const float* lines, i64 pitch, float* pixels, i64 channels,
                              i64 left) {
  Vec v[4];
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) v[i] = i < left ? load(lines + i * pitch) : Vec{};
  transpose_halves(v);
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) _mm_storeu_ps(pixels + i * channels, _mm256_castps256_ps128(v[i]));
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i)
    _mm_storeu_ps(pixels + (i + 4) * channels, _mm256_extractf128_ps(v[i], 1));
}
#else
constexpr int kTurned = kLanes;

VOXWARP_INLINE void turn(const float* from, i64 from_stride, i64 rows, float* to, i64 to_stride,
                         i64 count) {
  Vec v[kLanes];
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) v[i] = i < rows ? load(from + i * from_stride) : Vec{};
  unzip(v);
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) store(to + i * to_stride, v[i]);
  }
}

VOXWARP_INLINE void to_lines(const float* pixels, i64 channels, float* lines, i64 pitch, i64 left) {
  turn(pixels, channels, kLanes, lines, pitch, left);
}

VOXWARP_INLINE void to_pixels(const float* lines, i64 pitch, float* pixels, i64 channels,
                              i64 left) {
  turn(lines, pitch, left, pixels, channels, kLanes);
}
#endif

}  // namespace voxwarp
