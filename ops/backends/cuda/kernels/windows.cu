// The weighted mean of overlapping windows. Sums are float32, whatever the network computes in.
#include "strides.cuh"

// A thread takes one voxel of the window through all channels. Launches follow one another on the
// stream, so overlapping windows need no atomics.
KERNEL add_window(const float* __restrict__ values, Strides from, const int* picks, int channels,
                  const float* __restrict__ weights, Strides across, float* __restrict__ sums,
                  float* __restrict__ totals, Strides to, Divisor height, Divisor width,
                  i64 count) {
  FOR_EACH(i, count) {
    i64 z = i;
    const i64 x = peel(z, width), y = peel(z, height);
    const i64 source = offset(from, z, y, x), target = offset(to, z, y, x);
    const float weight = weights[offset(across, z, y, x)];
    totals[target] += weight;
#pragma unroll 4
    for (int c = 0; c < channels; ++c) {
      sums[target + c * to.channel] += values[source + picks[c] * from.channel] * weight;
    }
  }
}

// With a projection (outputs x (channels + 1), the bias last), mean is another array than sums.
KERNEL finish_mean(const float* sums, const float* totals, const float* projection, float* mean,
                   int channels, int outputs, i64 count) {
  FOR_EACH(i, count) {
    const float total = totals[i];
    for (int o = 0; o < outputs; ++o) {
      if (!projection) {
        mean[o * count + i] = sums[o * count + i] / total;
        continue;
      }
      const float* row = projection + o * (channels + 1);
      float sum = 0;
      for (int c = 0; c < channels; ++c) sum += row[c] * sums[c * count + i];
      mean[o * count + i] = sum / total + row[channels];
    }
  }
}
