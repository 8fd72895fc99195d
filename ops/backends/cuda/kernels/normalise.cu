// The second half of a norm: scale and shift, SPADE's modulation, and the activation, in one pass.
#include "activation.cuh"

// The values of a [sample][channel] table for one pack.
template <int Width>
DEVICE Pack<float, Width> per_channel(const float* table, i64 first, bool channels_last) {
  if (channels_last) return read<Width>(table + first);
  Pack<float, Width> same;
#pragma unroll
  for (int k = 0; k < Width; ++k) same.at[k] = table[first];
  return same;
}

// x is rows of `packs` packs: planes if channels come first, pixels if they come last. `rows` of
// them make a sample. y may be x itself. gain, offset and PRelu's slopes are optional; with a gain
// come the biases of both.
template <class T, int Width>
KERNEL normalise(const T* x, const float* scale, const float* shift, const T* gain, const T* offset,
                 const float* gain_bias, const float* offset_bias, const float* slopes,
                 Activation activation, int* overflow, T* y, int channels_last, Divisor packs,
                 Divisor rows, i64 count) {
  FOR_EACH(i, count) {
    Pack<float, Width> value = load<Width>(x + i * Width);
    i64 first = i;
    const i64 pack = peel(first, packs);
    if (channels_last) {
      peel(first, rows);
      first = (first * packs.value + pack) * Width;
    }
    const Pack<float, Width> a = per_channel<Width>(scale, first, channels_last);
    const Pack<float, Width> b = per_channel<Width>(shift, first, channels_last);
#pragma unroll
    for (int k = 0; k < Width; ++k) value.at[k] = value.at[k] * a.at[k] + b.at[k];
    if (gain) {
      const Pack<float, Width> g = load<Width>(gain + i * Width);
      const Pack<float, Width> g_bias = per_channel<Width>(gain_bias, first, channels_last);
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] *= g.at[k] + g_bias.at[k];
      const Pack<float, Width> o = offset ? load<Width>(offset + i * Width) : Pack<float, Width>{};
      const Pack<float, Width> o_bias = per_channel<Width>(offset_bias, first, channels_last);
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] += o.at[k] + o_bias.at[k];
    }
    if (slopes) {
      const Pack<float, Width> slope = per_channel<Width>(slopes, first, channels_last);
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] *= value.at[k] < 0 ? slope.at[k] : 1;
    }
    store_activated(y + i * Width, value, activation, overflow);
  }
}
