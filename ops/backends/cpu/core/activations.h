// Activation functions on vectors. NaN stays NaN in each.
#pragma once

#include "core/simd.h"

namespace voxwarp {

VOXWARP_INLINE Vec sigmoid(Vec x) { return x < -87 ? Vec{} : 1 / (1 + vexp(-x)); }

// Computes exp(x) - 1 without the cancellation near 0.
VOXWARP_INLINE Vec vexpm1(Vec x) {
  const Vec series = x * (1 + x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24))));
  return vabs(x) < 0.05f ? series : vexp(x) - 1;
}

VOXWARP_INLINE Vec vtanh(Vec x) {
  const Vec e = vexpm1(2 * vmin(splat(20), x));
  return e / (e + 2);
}

// Computes GELU's erf form, by formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7.
VOXWARP_INLINE Vec gelu(Vec x) {
  const Vec z = vabs(x) * 0.70710678f, t = 1 / (1 + 0.3275911f * z);
  Vec p = t * 1.061405429f - 1.453152027f;
  p = p * t + 1.421413741f;
  p = p * t - 0.284496736f;
  p = p * t + 0.254829592f;
  const Vec tail = z > 9 ? Vec{} : 0.5f * p * t * vexp(-z * z);
  return x * (x > 0 ? 1 - tail : tail);
}

}  // namespace voxwarp
