// The statistics of instance and group norm, in float32, without atomics: runs repeat exactly.
//
// Parts are merged as (count, mean, squared deviations), which stays accurate when the mean is
// far larger than the spread. Channels-first data is read as pixels of Width neighbours.
#include "common.cuh"

template <int Width>
struct Moments {
  float count, mean[Width], m2[Width];
};

template <int Width>
DEVICE void merge(Moments<Width>& a, const Moments<Width>& b) {
  if (b.count == 0) return;
  const float share = b.count / (a.count + b.count);
#pragma unroll
  for (int k = 0; k < Width; ++k) {
    const float step = b.mean[k] - a.mean[k];
    a.mean[k] += step * share;
    a.m2[k] += b.m2[k] + step * (step * a.count * share);
  }
  a.count += b.count;
}

// The block is `rows` rows of `lanes` threads. Each lane's total ends up in its first row.
template <int Width>
DEVICE void merge_rows(Moments<Width>& mine, Moments<Width>* shared, int row, int rows, int lanes) {
  while (rows > 1) {
    const int kept = (rows + 1) / 2;
    if (row >= kept && row < rows) shared[threadIdx.x] = mine;
    __syncthreads();
    if (row + kept < rows) merge(mine, shared[threadIdx.x + kept * lanes]);
    rows = kept;
  }
}

// A block sums `steps` pixels a thread, for up to kBlock packs of channels.
// parts is [sample][channel][chunk][3].
template <class T, int Width>
KERNEL partial_moments(const T* __restrict__ x, float* __restrict__ parts, i64 pixels, int packs,
                       int lanes, int steps, Divisor tiles, Divisor chunks, i64 blocks) {
  __shared__ Moments<Width> shared[kBlock];
  const int rows = kBlock / lanes, row = threadIdx.x / lanes;
  for (i64 block = blockIdx.x; block < blocks; block += gridDim.x) {
    i64 n = block;
    const int pack = peel(n, tiles) * lanes + threadIdx.x % lanes;
    const i64 chunk = peel(n, chunks), first = chunk * steps * rows + row;
    Moments<Width> mine{};
    if (row < rows && pack < packs && first < pixels) {
      const int length = (int(min(pixels - first, i64(steps) * rows)) + rows - 1) / rows;
      const T* from = x + ((n * pixels + first) * packs + pack) * Width;
      const Pack<float, Width> pivot = load<Width>(from);
#pragma unroll 4
      for (int step = 1; step < length; ++step) {
        const Pack<float, Width> value = load<Width>(from + i64(step * rows) * packs * Width);
#pragma unroll
        for (int k = 0; k < Width; ++k) {
          const float deviation = value.at[k] - pivot.at[k];
          mine.mean[k] += deviation, mine.m2[k] += deviation * deviation;
        }
      }
      mine.count = length;
      const float share = 1 / mine.count;
#pragma unroll
      for (int k = 0; k < Width; ++k) {
        mine.m2[k] -= mine.mean[k] * (mine.mean[k] * share);
        mine.mean[k] = pivot.at[k] + mine.mean[k] * share;
      }
    }
    merge_rows(mine, shared, row, rows, lanes);
    if (row == 0 && pack < packs) {
#pragma unroll
      for (int k = 0; k < Width; ++k) {
        float* to = parts + (((n * packs + pack) * Width + k) * chunks.value + chunk) * 3;
        to[0] = mine.count, to[1] = mine.mean[k], to[2] = mine.m2[k];
      }
    }
    __syncthreads();
  }
}

// A block turns one group's parts into a scale and a shift for each of its channels.
KERNEL norm_coefficients(const float* parts, const float* weight, const float* bias, float* scale,
                         float* shift, i64 parts_per_group, int channels_per_group, Divisor groups,
                         float epsilon, i64 blocks) {
  __shared__ Moments<1> shared[kBlock];
  for (i64 block = blockIdx.x; block < blocks; block += gridDim.x) {
    Moments<1> mine{};
    for (i64 part = threadIdx.x; part < parts_per_group; part += kBlock) {
      const float* from = parts + (block * parts_per_group + part) * 3;
      merge(mine, Moments<1>{from[0], {from[1]}, {from[2]}});
    }
    merge_rows(mine, shared, threadIdx.x, min(parts_per_group, i64(kBlock)), 1);
    if (threadIdx.x == 0) shared[0] = mine;
    __syncthreads();
    const float mean = shared[0].mean[0];
    const float inverse = 1 / sqrtf(fmaxf(shared[0].m2[0], 0) / shared[0].count + epsilon);
    i64 n = block;
    const i64 first = peel(n, groups) * channels_per_group;
    for (int c = threadIdx.x; c < channels_per_group; c += kBlock) {
      const float factor = weight[first + c] * inverse;
      scale[block * channels_per_group + c] = factor;
      shift[block * channels_per_group + c] = bias[first + c] - mean * factor;
    }
    __syncthreads();
  }
}
