#include "conv/integers.h"

#include <cmath>

namespace voxwarp {
namespace {

constexpr int kVectors = kChunk / kLanes;

// Squared lengths are kept between these, where float32 holds them well.
constexpr float kLeastSquare = 1e-36f, kMostSquare = 1e37f;

// Returns the sum of each vector's lanes.
VOXWARP_INLINE Vec lane_sums(Vec (&v)[kLanes]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Shuffles across the halves of a vector are slow here, so only the last round has them.
  VOXWARP_UNROLL
  for (int left = 4; left > 1; left /= 2) {
    VOXWARP_UNROLL
    for (int i = 0; i < left; ++i) {
      const Vec a = v[2 * i], b = v[2 * i + 1];
      v[i] = _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
    }
  }
  return _mm256_blend_ps(v[0], v[1], 0xf0) + _mm256_permute2f128_ps(v[0], v[1], 0x21);
#else
  VOXWARP_UNROLL
  for (int left = kLanes / 2; left > 0; left /= 2) {
    VOXWARP_UNROLL
    for (int i = 0; i < left; ++i) {
      v[i] = even_lanes(v[2 * i], v[2 * i + 1]) + odd_lanes(v[2 * i], v[2 * i + 1]);
    }
  }
  return v[0];
#endif
}

VOXWARP_INLINE bool any_lane(Ints mask) {
  int any = 0;
  for (int i = 0; i < kLanes; ++i) any |= mask[i];
  return any;
}

// Returns 1 / sqrt(x), up to 0.2% too small: Newton's method comes from below.
VOXWARP_INLINE Vec inverse_root(Vec x) {
  const Vec guess = (Vec)(0x5f3759df - ((Ints)x >> 1));
  return guess * (1.5f - 0.5f * (x * guess) * guess);
}

// Rounds a chunk of floats to 16 bits each.
VOXWARP_INLINE void store_pairs(float* to, const Vec (&v)[kVectors]) {
#if defined(__AVX512F__)
  const __m512i whole = _mm512_maskz_cvtps_epi32(0xffff, v[0]);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_maskz_cvtsepi32_epi16(0xffff, whole));
#elif defined(__AVX2__)
  const __m256i mixed = _mm256_packs_epi32(_mm256_cvtps_epi32(v[0]), _mm256_cvtps_epi32(v[1]));
  store(to, (Vec)_mm256_permute4x64_epi64(mixed, 0xd8));
#else
  for (int i = 0; i < kVectors; i += 2, to += kLanes) {
#if defined(__SSE2__)
    store(to, (Vec)_mm_packs_epi32(_mm_cvtps_epi32(v[i]), _mm_cvtps_epi32(v[i + 1])));
#elif defined(__aarch64__)
    const int16x4_t low = vqmovn_s32(vcvtnq_s32_f32((float32x4_t)v[i]));
    store(to, (Vec)vqmovn_high_s32(low, vcvtnq_s32_f32((float32x4_t)v[i + 1])));
#else
    const Ints even = to_int(vround(even_lanes(v[i], v[i + 1])));
    store(to, (Vec)((even & 0xffff) | to_int(vround(odd_lanes(v[i], v[i + 1]))) << 16));
#endif
  }
#endif
}

}  // namespace

bool find_factors(const float* squares, i64 count, float* factors) {
  Ints unusual{};
  for (i64 first = 0; first < count; first += kLanes) {
    Vec sums[kLanes];
    VOXWARP_UNROLL
    for (int i = 0; i < kLanes; ++i) sums[i] = load(squares + (first + i) * kLanes);
    const Vec total = lane_sums(sums);
    unusual |= ~(total < kMostSquare);
    store(factors + first, kInputLength * inverse_root(total + kLeastSquare));
  }
  return !any_lane(unusual);
}

// Of kLanes rows. Unless they are `Whole`, the last of `count` stands in for those that are
// missing.
template <bool Balanced, bool Whole>
VOXWARP_INLINE Vec Rounder::squared_lengths(const float* from, i64 stride, i64 count) const {
  Vec sums[kLanes] = {};
  for (const Piece& piece : pieces_) {
    for (int c = 0; c < piece.channels; c += kLanes) {
      const Vec balance = Balanced ? load(balance_ + piece.first + c) : splat(1);
      const auto add = [&](auto... lanes) __attribute__((always_inline)) {
        const float* row = from + piece.from + c;
        VOXWARP_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          const Vec x = Balanced ? load(row, lanes...) * balance : load(row, lanes...);
          sums[i] += x * x;
          row = opaque(row + (Whole || i + 1 < count ? stride : 0));
        }
      };
      c + kLanes <= piece.channels ? add() : add(piece.channels - c);
    }
  }
  return lane_sums(sums);
}

void Rounder::measure(const Rows& rows, float length, float* factors) const {
  const i64 stride = rows.from_stride, count = rows.count;
  Ints unusual{};
  for (i64 done = 0; done < count; done += kLanes) {
    // A last, short group overlaps the one before it.
    const i64 first = std::max<i64>(std::min(done, count - kLanes), 0);
    const float* from = rows.from + first * stride;
    const Vec squares = count < kLanes
                            ? (balance_ ? squared_lengths<true, false>(from, stride, count)
                                        : squared_lengths<false, false>(from, stride, count))
                        : balance_ ? squared_lengths<true, true>(from, stride, count)
                                   : squared_lengths<false, true>(from, stride, count);
    const Ints usual = squares < kMostSquare;
    unusual |= ~usual;
    store(factors + first, usual ? length * inverse_root(squares + kLeastSquare) : Vec{});
  }
  for (i64 row = any_lane(unusual) ? 0 : count; row < count; ++row) {
    if (factors[row] != 0) continue;
    double squares = 0;
    for (const Piece& piece : pieces_) {
      for (int c = 0; c < piece.channels; ++c) {
        const double x = rows.from[row * stride + piece.from + c];
        squares += std::pow(balance_ ? x * balance_[piece.first + c] : x, 2);
      }
    }
    factors[row] = std::isfinite(squares) ? length / std::sqrt(squares) : __builtin_nanf("");
  }
}

template <bool Balanced>
VOXWARP_INLINE void Rounder::round(const Rows& rows, const float* factors) const {
  const i64 from_stride = rows.from_stride, to_stride = rows.to_stride, count = rows.count;
  for (const Piece& piece : pieces_) {
    Vec balance[kVectors];
    for (int v = 0; Balanced && v < kVectors; ++v) {
      balance[v] = load(balance_ + piece.first + v * kLanes);
    }
    const auto each_row = [&](auto get) __attribute__((always_inline)) {
      const float* from = rows.from + piece.from;
      float* to = rows.to + piece.to;
#pragma GCC unroll 2
      for (i64 row = 0; row < count; ++row, from += from_stride, to += to_stride) {
        const Vec factor = splat(factors[row]);
        Vec x[kVectors];
        VOXWARP_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          x[v] = (Balanced ? get(from, v * kLanes) * balance[v] : get(from, v * kLanes)) * factor;
        }
        store_pairs(to, x);
      }
    };
    if (const int channels = piece.channels; channels == kChunk) {
      each_row([](const float* from, int c) { return load(from + c); });
    } else {
      each_row([=](const float* from, int c) {
        return load(from + c, std::clamp(channels - c, 0, kLanes));
      });
    }
  }
}

void Rounder::round(const Rows& rows, const float* factors) const {
  balance_ ? round<true>(rows, factors) : round<false>(rows, factors);
}

}  // namespace voxwarp
