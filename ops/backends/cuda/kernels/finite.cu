// Sets *found if any value is NaN or infinite.
#include "common.cuh"

template <class T, int Width>
KERNEL find_not_finite(const T* x, int* found, i64 count) {
  FOR_EACH(i, count) {
    const Pack<float, Width> value = load<Width>(x + i * Width);
#pragma unroll
    for (int k = 0; k < Width; ++k) {
      if (!isfinite(value.at[k])) *found = 1;
    }
  }
}
