// The second half of a norm: scale and shift, SPADE's modulation, and the activation, in one pass.
#include "activation.cuh"

// x is rows of `packs` packs: planes if channels come first, pixels if they come last. `rows` of
// them make a sample. y = activation(norm(x) * (gamma + gamma_bias) + beta), and may be x itself.
template <class T, int Width>
KERNEL normalise(const T* x, const float* scale, const float* shift, const T* gamma, const T* beta,
                 float gamma_bias, T* y, Activation activation, int channels_last, Divisor packs,
                 Divisor rows, i64 count) {
  FOR_EACH(i, count) {
    Pack<float, Width> value = load<Width>(x + i * Width);
    i64 row = i;
    const i64 pack = peel(row, packs);
    if (channels_last) {
      peel(row, rows);
      const i64 first = (row * packs.value + pack) * Width;
      const Pack<float, Width> a = read<Width>(scale + first), b = read<Width>(shift + first);
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] = value.at[k] * a.at[k] + b.at[k];
    } else {
      const float a = scale[row], b = shift[row];
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] = value.at[k] * a + b;
    }
    if (gamma) {
      const Pack<float, Width> a = load<Width>(gamma + i * Width),
                               b = load<Width>(beta + i * Width);
#pragma unroll
      for (int k = 0; k < Width; ++k) value.at[k] = value.at[k] * (a.at[k] + gamma_bias) + b.at[k];
    }
    activate(value, activation);
    store(y + i * Width, value);
  }
}
