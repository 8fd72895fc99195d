// Between 8-bit RGB pixels and planes of values from 0 to 1, so that only bytes cross the bus.
#include "common.cuh"

// A thread takes Width pixels.
template <class T, int Width>
KERNEL pixels_to_planes(const u8* __restrict__ pixels, T* __restrict__ planes, Divisor packs,
                        i64 count) {
  FOR_EACH(i, count) {
    i64 n = i;
    const i64 pack = peel(n, packs);
    Pack<u8, Width> bytes[3];
#pragma unroll
    for (int j = 0; j < 3; ++j) bytes[j] = read<Width>(pixels + (i * 3 + j) * Width);
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      Pack<float, Width> value;
#pragma unroll
      for (int k = 0; k < Width; ++k) {
        value.at[k] = bytes[(3 * k + c) / Width].at[(3 * k + c) % Width] / 255.0f;
      }
      store(planes + ((n * 3 + c) * packs.value + pack) * Width, value);
    }
  }
}

// A byte is floor(255 * value), clipped. A value that is not finite sets *not_finite.
template <class T, int Width>
KERNEL planes_to_pixels(const T* __restrict__ planes, u8* __restrict__ pixels, int* not_finite,
                        Divisor packs, i64 count) {
  FOR_EACH(i, count) {
    i64 n = i;
    const i64 pack = peel(n, packs);
    Pack<u8, Width> bytes[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      const Pack<float, Width> value =
          load<Width>(planes + ((n * 3 + c) * packs.value + pack) * Width);
#pragma unroll
      for (int k = 0; k < Width; ++k) {
        if (!isfinite(value.at[k])) *not_finite = 1;
        const float level = fminf(fmaxf(255 * value.at[k], 0), 255);
        bytes[(3 * k + c) / Width].at[(3 * k + c) % Width] = u8(level);
      }
    }
#pragma unroll
    for (int j = 0; j < 3; ++j) write(pixels + (i * 3 + j) * Width, bytes[j]);
  }
}
