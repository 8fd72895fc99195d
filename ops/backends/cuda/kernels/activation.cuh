// The activations that can be fused. Each passes NaN on, so that an overflow stays visible.
#pragma once

#include "common.cuh"

enum ActivationKind {
  kNone,
  kRelu,
  kLeakyRelu,
  kClip,
  kElu,
  kSigmoid,
  kSilu,
  kHardSwish,
  kGelu,
  kTanh
};

struct Activation {
  int kind;
  float alpha, beta;
};

DEVICE float gelu(float v) { return 0.5f * v * (1 + erff(v * 0.70710678f)); }

template <int Width>
DEVICE void apply_activation(Pack<float, Width>& values, const Activation& a) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int k = 0; k < Width; ++k) values.at[k] = function(values.at[k]);
  };
  switch (a.kind) {
    case kRelu:
      return apply([](float v) { return v < 0 ? 0 : v; });
    case kLeakyRelu:
      return apply([&](float v) { return v < 0 ? a.alpha * v : v; });
    case kClip:
      return apply([&](float v) { return v < a.alpha ? a.alpha : v > a.beta ? a.beta : v; });
    case kHardSwish:
      return apply([](float v) { return v * fminf(fmaxf(v * (1.0f / 6) + 0.5f, 0), 1); });
    case kTanh:
      return apply([](float v) { return tanhf(v); });
    case kElu:
      return apply([&](float v) { return v < 0 ? a.alpha * expm1f(v) : v; });
    case kSilu:
      return apply([](float v) { return __fdividef(v, 1 + expf(-v)); });
    case kSigmoid:
      return apply([](float v) { return __fdividef(1, 1 + expf(-v)); });
    case kGelu:
      return apply([](float v) { return gelu(v); });
  }
}

// Sets *overflow, unless it is null, if a value is NaN or does not fit float16.
template <int Width>
DEVICE void watch(const Pack<float, Width>& values, int* overflow) {
  bool fits = true;
#pragma unroll
  for (int k = 0; k < Width; ++k) fits &= fabsf(values.at[k]) <= 65504;
  if (!fits && overflow) *overflow = 1;
}

// Activates the values and stores them. An activation may hide an overflow, or cause one.
template <class T, int Width>
DEVICE void store_activated(T* to, Pack<float, Width>& values, const Activation& a, int* overflow) {
  if (sizeof(T) == 2) watch(values, overflow);
  apply_activation(values, a);
  if (sizeof(T) == 2) watch(values, overflow);
  store(to, values);
}
