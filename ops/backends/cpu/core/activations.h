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

// GELU is max(x, 0) - |x| tail(|x|). After formula 7.1.28 of Abramowitz and Stegun, the tail is a
// polynomial to the power of -16. These were fitted to each form; GELU is then good to 6e-7.
constexpr float kErfTail[] = {6.1903464e-6f,  4.26698592e-5f, 5.53925992e-5f,
                              3.25603711e-3f, 0.0211525282f,  0.0498653543f};
constexpr float kTanhTail[] = {2.37443475e-5f, 7.2199038e-5f, -9.38694463e-5f,
                               3.34339497e-3f, 0.0210947405f, 0.0498736368f};

// For values that are rounded to halves, the tail is a polynomial to the power of 4, and 0 past its
// only root. That spares a division, and is good to 2e-5 of |x|.
constexpr float kRoughErfTail[] = {-6.4338979e-4f, 4.0119448e-3f, 5.3021507e-3f,
                                   -0.050870674f,  -0.16756039f,  0.84089012f};
constexpr float kRoughTanhTail[] = {-5.7786238e-4f, 3.445619e-3f, 6.3689322e-3f,
                                    -0.051354525f,  -0.16748078f, 0.84088833f};

// Works on several vectors in step, since each is one long chain of dependent instructions.
template <bool Rough = false, int N>
VOXWARP_INLINE void gelu(Vec (&x)[N], const float* tail) {
  Vec size[N], p[N];
  const auto each = [&](auto step) __attribute__((always_inline)) {
    VOXWARP_UNROLL
    for (int i = 0; i < N; ++i) p[i] = step(i);
  };
  if constexpr (Rough) {
    each([&](int i) { return (size[i] = vabs(x[i])) * tail[0] + tail[1]; });
    VOXWARP_UNROLL
    for (int k = 2; k < 6; ++k) each([&](int i) { return p[i] * size[i] + tail[k]; });
    each([&](int i) { return vmax(Vec{}, p[i]); });
    VOXWARP_UNROLL
    for (int k = 0; k < 2; ++k) each([&](int i) { return p[i] * p[i]; });
    return each([&](int i) { return x[i] = vmax(Vec{}, x[i]) - size[i] * p[i]; });
  }
  each([&](int i) { return (size[i] = vmin(splat(8), vabs(x[i]))) * tail[0] + tail[1]; });
  VOXWARP_UNROLL
  for (int k = 2; k < 7; ++k) each([&](int i) { return p[i] * size[i] + (k < 6 ? tail[k] : 1); });
  VOXWARP_UNROLL
  for (int k = 0; k < 4; ++k) each([&](int i) { return p[i] * p[i]; });
  each([&](int i) { return x[i] = vmax(Vec{}, x[i]) - 0.5f * (size[i] / p[i]); });
}

template <bool Rough = false>
VOXWARP_INLINE Vec gelu(Vec x, const float* tail = kErfTail) {
  Vec one[] = {x};
  gelu<Rough>(one, tail);
  return one[0];
}

// Takes the softmax over lines of `pixels` that lie `stride` apart.
inline void softmax(float* values, i64 stride, i64 channels, i64 pixels) {
  for (float* x = values; x < values + pixels; x += kLanes) {
    Vec top = load(x), sum{};
    for (i64 c = 1; c < channels; ++c) top = vmax(load(x + c * stride), top);
    for (i64 c = 0; c < channels; ++c) {
      const Vec below = load(x + c * stride) - top, e = below < -80 ? Vec{} : vexp(below);
      store(x + c * stride, e), sum += e;
    }
    const Vec inverse = 1 / sum;
    for (i64 c = 0; c < channels; ++c) store(x + c * stride, load(x + c * stride) * inverse);
  }
}

}  // namespace voxwarp
