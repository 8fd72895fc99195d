// y = (left + its bias) * gelu(right + its bias), for the two halves of each row, at any width.
#include "activation.cuh"

template <class T, int Width>
KERNEL bias_split_gelu(const T* __restrict__ x, const T* bias, T* __restrict__ y, Divisor packs,
                       i64 count) {
  const i64 half_row = packs.value * Width;
  FOR_EACH(i, count) {
    i64 row = i;
    const i64 column = peel(row, packs) * Width;
    const T* from = x + 2 * row * half_row + column;
    Pack<float, Width> left = load<Width>(from);
    const Pack<float, Width> right = load<Width>(from + half_row);
    const Pack<float, Width> a = load<Width>(bias + column);
    const Pack<float, Width> b = load<Width>(bias + half_row + column);
#pragma unroll
    for (int k = 0; k < Width; ++k) {
      left.at[k] = (left.at[k] + a.at[k]) * gelu(right.at[k] + b.at[k]);
    }
    store(y + i * Width, left);
  }
}
