// grid_sample in 4D and 5D, from a stored grid or an affine matrix. Coordinates are float32.
#include "common.cuh"

enum Padding { kZeros, kBorder, kReflection };

struct Sampling {
  Triple in, out;
  Divisor out_x, out_y, points;
  int linear, padding, corners, grid_corners;
};

// Where one output point reads: corner c lies one cell further along axis a if bit a of c is set.
template <int Rank>
struct Taps {
  i64 at[1 << Rank];
  float weight[1 << Rank];
  bool inside[1 << Rank];  // Values outside are dropped, not weighted by 0: they may be NaN.
};

DEVICE int along(const Triple& size, int axis) {
  return axis == 0 ? size.x : axis == 1 ? size.y : size.z;
}

template <int Rank>
DEVICE void affine_coordinates(const float* theta, i64 point, const Sampling& s, float (&g)[Rank]) {
  const int x = peel(point, s.out_x), y = peel(point, s.out_y);
  const Triple index{int(point), y, x};
  float base[Rank];
#pragma unroll
  for (int axis = 0; axis < Rank; ++axis) {
    const float size = along(s.out, axis), steps = s.grid_corners ? size - 1 : size;
    base[axis] = steps > 0 ? (2.0f * along(index, axis) + (1 - size)) / steps : -1;
  }
#pragma unroll
  for (int row = 0; row < Rank; ++row) {
    g[row] = theta[row * (Rank + 1) + Rank];
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) g[row] += theta[row * (Rank + 1) + axis] * base[axis];
  }
}

// From a normalised coordinate to a finite position in cells. NaN lands before the first cell.
DEVICE float position(float g, float size, const Sampling& s) {
  float p = s.corners ? (g + 1) * ((size - 1) / 2) : (g + 1) * (size / 2) - 0.5f;
  if (s.padding == kZeros) return fminf(fmaxf(p, -2), size + 1);
  if (s.padding == kReflection) {
    const float low = s.corners ? 0 : -0.5f, period = 2 * (s.corners ? size - 1 : size);
    p -= low;
    p = fabsf(p - rintf(p / period) * period) + low;
  }
  return fminf(fmaxf(p, 0), size - 1);
}

// Exactly one of grid, half_grid and theta is given.
template <int Rank>
DEVICE Taps<Rank> locate(const float* grid, const half* half_grid, const float* theta, i64 n,
                         i64 point, const Sampling& s) {
  float g[Rank];
  if (theta) {
    affine_coordinates<Rank>(theta + n * Rank * (Rank + 1), point, s, g);
  } else {
    const i64 first = (n * s.points.value + point) * Rank;
#pragma unroll
    for (int a = 0; a < Rank; ++a) g[a] = grid ? grid[first + a] : widen(half_grid[first + a]);
  }
  Taps<Rank> taps;
  taps.at[0] = 0, taps.weight[0] = 1, taps.inside[0] = true;
  i64 stride = 1;
#pragma unroll
  for (int axis = 0; axis < Rank; ++axis) {
    const int size = along(s.in, axis);
    const float p = position(g[axis], size, s), whole = s.linear ? floorf(p) : rintf(p);
    const float fraction = s.linear ? p - whole : 0;
    const int cell = whole;
#pragma unroll
    for (int near = 0; near < 1 << axis; ++near) {
      const int far = near + (1 << axis);
      taps.at[near] += cell * stride;
      taps.at[far] = taps.at[near] + stride;
      taps.weight[far] = taps.weight[near] * fraction;
      taps.weight[near] *= 1 - fraction;
      taps.inside[far] = taps.inside[near] && s.linear && u32(cell + 1) < u32(size);
      taps.inside[near] = taps.inside[near] && u32(cell) < u32(size);
    }
    stride *= size;
  }
  return taps;
}

// Channels first. Neighbouring threads take neighbouring points, so stores coalesce and gathers
// share cache lines. The channels are cut into runs, which keeps a small grid from idling the GPU.
template <class T, int Rank>
KERNEL sample_planes(const T* __restrict__ x, const float* grid, const half* half_grid,
                     const float* theta, T* __restrict__ y, Sampling s, int channels, int run,
                     Divisor runs, i64 count) {
  const i64 plane = i64(s.in.z) * s.in.y * s.in.x;
  FOR_EACH(i, count) {
    i64 n = i;
    const i64 point = peel(n, s.points);
    const int first = peel(n, runs) * run, length = min(run, channels - first);
    const Taps<Rank> taps = locate<Rank>(grid, half_grid, theta, n, point, s);
    const T* from = x + (n * channels + first) * plane;
    T* to = y + (n * channels + first) * s.points.value + point;
#pragma unroll 2
    for (int c = 0; c < length; ++c) {
      float sum = 0;
#pragma unroll
      for (int k = 0; k < 1 << Rank; ++k) {
        sum += (taps.inside[k] ? widen(from[c * plane + taps.at[k]]) : 0) * taps.weight[k];
      }
      narrow(sum, to[c * s.points.value]);
    }
  }
}

// Channels last. A thread takes Width channels of one point, with one wide load a corner.
template <class T, int Rank, int Width>
KERNEL sample_pixels(const T* __restrict__ x, const float* grid, const half* half_grid,
                     const float* theta, T* __restrict__ y, Sampling s, Divisor packs, i64 count) {
  const i64 plane = i64(s.in.z) * s.in.y * s.in.x;
  FOR_EACH(i, count) {
    i64 n = i;
    const i64 pack = peel(n, packs), point = peel(n, s.points);
    const Taps<Rank> taps = locate<Rank>(grid, half_grid, theta, n, point, s);
    const T* from = x + (n * plane * packs.value + pack) * Width;
    Pack<float, Width> sum{};
#pragma unroll
    for (int k = 0; k < 1 << Rank; ++k) {
      Pack<float, Width> value{};
      if (taps.inside[k]) value = load<Width>(from + taps.at[k] * packs.value * Width);
#pragma unroll
      for (int c = 0; c < Width; ++c) sum.at[c] += value.at[c] * taps.weight[k];
    }
    store(y + i * Width, sum);
  }
}
