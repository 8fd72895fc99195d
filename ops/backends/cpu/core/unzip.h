// Transposition in the registers.
#pragma once

#include "core/simd.h"

namespace voxwarp {

// Transposes kLanes rows of N columns that lie back to back in `v`, or of kLanes columns.
template <int N>
VOXWARP_INLINE void unzip(Vec (&v)[N]) {
  VOXWARP_UNROLL
  for (int round = 1; round < N; round *= 2) {
    Vec next[N];
    VOXWARP_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      next[i] = even_lanes(v[2 * i], v[2 * i + 1]);
      next[N / 2 + i] = odd_lanes(v[2 * i], v[2 * i + 1]);
    }
    VOXWARP_UNROLL
    for (int i = 0; i < N; ++i) v[i] = next[i];
  }
}

}  // namespace voxwarp
