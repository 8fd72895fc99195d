// Resamples class scores and picks each voxel's label, so the scores never exist at full size.
#include "strides.cuh"

// index and weight hold the taps of z, then of y from `start.y`, then of x from `start.x`.
// The highest score wins; with use_threshold, the last class above it. A negative label is skipped.
KERNEL decide_labels(const float* __restrict__ scores, Strides from, const int* index,
                     const float* weight, Triple taps, Triple start, const int* labels, int classes,
                     int use_threshold, float threshold, u16* __restrict__ chosen, Strides to,
                     int* not_finite, Divisor height, Divisor width, i64 count) {
  FOR_EACH(i, count) {
    i64 z = i;
    const i64 x = peel(z, width), y = peel(z, height);
    const int z0 = start.z + z * taps.z, y0 = start.y + y * taps.y, x0 = start.x + x * taps.x;
    float best = use_threshold ? threshold : -3.402823466e38f;
    int label = 0;
    for (int c = 0; c < classes; ++c) {
      float score = 0;
#pragma unroll 1
      for (int a = z0; a < z0 + taps.z; ++a) {
#pragma unroll 1
        for (int b = y0; b < y0 + taps.y; ++b) {
          const float* row = scores + c * from.channel + offset(from, index[a], index[b], 0);
          float sum = 0;
#pragma unroll 2
          for (int k = x0; k < x0 + taps.x; ++k) sum += weight[k] * row[index[k] * from.x];
          score += weight[a] * weight[b] * sum;
        }
      }
      if (!isfinite(score)) *not_finite = 1;
      if (score > best && labels[c] >= 0) {
        label = labels[c];
        if (!use_threshold) best = score;
      }
    }
    chosen[offset(to, z, y, x)] = label;
  }
}
