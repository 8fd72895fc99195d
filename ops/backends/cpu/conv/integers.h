// Products of 16-bit integers, summed in 32 bits. Each lane of a vector holds a pair of channels.
//
// A row of inputs is scaled to a length (L2 norm) of at most kInputLength, and a column of weights
// to at most kWeightLength. By Cauchy and Schwarz no sum can then overflow, whatever the input. A
// unit is what the integer 1 stands for. Pairs are moved about as floats, which keeps their bits.
#pragma once

#include "conv/register_tile.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace voxwarp {

// Their product leaves 2% below 2^31 for what rounding adds to the lengths.
constexpr float kInputLength = 32400, kWeightLength = 64800;

constexpr int kChunk = 16;  // Floats, or pairs, that lie together: a cache line.

// How a kernel multiplies. The numbers are those of `Products` in layer.py.
enum class Products { kFloats, kPairs, kFusedPairs };

// An arithmetic is a step for `RegisterTile::add`, and the most rows that its tiles should have.
struct FloatProducts : InPlace {
  using Sum = Vec;
  static constexpr bool kIsInteger = false;
  static constexpr int rows(int vectors, int limit) { return max_rows(vectors, limit); }
  static VOXWARP_INLINE Vec broadcast(const float* x) { return splat(*x); }
};

struct PairProducts {
  using Sum = Ints;
  static constexpr bool kIsInteger = true;

  // The product takes a register of its own. Its sum is an addition, which few rows keep busy.
  static constexpr int rows(int vectors, int) {
    return std::min((kRegisters - vectors - 2) / vectors, kLanes == 16 ? 4 : 6);
  }

  static VOXWARP_INLINE Vec broadcast(const float* x) {
    std::int32_t pair;
    std::memcpy(&pair, x, sizeof pair);
    return (Vec)(Ints{} + pair);
  }

  VOXWARP_INLINE Ints operator()(Vec x, Vec w, Ints sum) const {
#if defined(__AVX512F__)
    return sum + (Ints)_mm512_madd_epi16((__m512i)x, (__m512i)w);
#elif defined(__AVX2__)
    Ints product;  // This is spelled out for the same reason as `InPlace`.
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+x"(sum), "=&x"(product)
                 : "x"(x), "x"(w));
    return sum;
#elif defined(__SSE2__)
    return sum + (Ints)_mm_madd_epi16((__m128i)x, (__m128i)w);
#elif defined(__aarch64__)
    const int16x8_t apart = vmovn_high_s32(vmovn_s32((int32x4_t)w), (int32x4_t)((Ints)w >> 16));
    const int32x4_t first = vmlal_laneq_s16((int32x4_t)sum, vget_low_s16(apart), (int16x8_t)x, 0);
    return (Ints)vmlal_high_laneq_s16(first, apart, (int16x8_t)x, 1);
#else
    const Ints a = (Ints)x, b = (Ints)w;
    return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
  }
};

#if defined(__AVX512F__)
// VNNI multiplies and adds at once. The instruction is spelled out, so that one build serves
// processors with and without it.
struct FusedPairProducts : PairProducts {
  static constexpr int rows(int vectors, int limit) { return max_rows(vectors, limit); }

  VOXWARP_INLINE Ints operator()(Vec x, Vec w, Ints sum) const {
#if defined(__AVX512VNNI__)
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)x, (__m512i)w);
#else
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
#endif
  }
};
#else
using FusedPairProducts = PairProducts;
#endif

// Calls `body` with the arithmetic of `products`.
template <class Body>
VOXWARP_INLINE auto with_arithmetic(Products products, Body body) {
  if (products == Products::kFloats) return body(FloatProducts{});
  return products == Products::kPairs ? body(PairProducts{}) : body(FusedPairProducts{});
}

}  // namespace voxwarp
