// All that follows a convolution, in one pass: y = activation(x + bias + residual), channels last.
// It also adds or cuts off the channels that pad a convolution to what tensor cores need.
#include "activation.cuh"

// Zeros for what lies past the row's `left` channels.
template <int Width, class T>
DEVICE Pack<float, Width> load_part(const T* from, int left, bool whole) {
  if (whole && left > 0) return load<Width>(from);
  Pack<float, Width> values;
#pragma unroll
  for (int k = 0; k < Width; ++k) values.at[k] = k < left ? widen(from[k]) : 0;
  return values;
}

// A pixel of x has `pitch` channels, of which `channels` count; one of y has `packs` packs. With
// `whole`, x and the residual can be read in packs too. bias, residual and slopes are optional.
template <class T, int Width>
KERNEL finish_conv(const T* __restrict__ x, const T* bias, const T* residual, const float* slopes,
                   Activation activation, int* overflow, T* __restrict__ y, int channels, int pitch,
                   int whole, Divisor packs, i64 count) {
  FOR_EACH(i, count) {
    i64 pixel = i;
    const int first = peel(pixel, packs) * Width, left = channels - first;
    Pack<float, Width> value = load_part<Width>(x + pixel * pitch + first, left, whole);
    const auto add = [&](const T* from) {
      const Pack<float, Width> more = load_part<Width>(from, left, whole);
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] += more.at[k];
    };
    if (bias) add(bias + first);
    if (residual) add(residual + pixel * channels + first);
    if (slopes) {
      const Pack<float, Width> slope = load_part<Width>(slopes + first, left, whole);
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] *= value.at[k] < 0 ? slope.at[k] : 1;
    }
    store_activated(y + i * Width, value, activation, overflow);
  }
}
