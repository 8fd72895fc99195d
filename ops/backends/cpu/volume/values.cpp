// Reading a volume of any type and layout as floats, measuring it, and summing windows.
#include <cmath>
#include <cstdlib>
#include <vector>

#include "volume/arrays.h"

namespace voxwarp {
namespace {

using Indices = Dense<const i64, 1>;

struct Ramp {
  float scale, shift, low, high;

  void apply(float* values, i64 count) const {
    for (i64 i = 0; i < count; i += kLanes) {
      const i64 n = lanes_left(i, count);
      Vec v = load(values + i, n);
      v = (v * 0.0f == 0 ? v : Vec{}) * scale + shift;
      store(values + i, vmin(vmax(v, splat(low)), splat(high)), n);
    }
  }
};

// Where each index of one axis lies in the source, in elements.
struct Offsets : std::vector<i64> {
  Offsets(const Indices& index, i64 stride) : std::vector<i64>(index.shape(0)) {
    for (size_t i = 0; i < size(); ++i) {
      (*this)[i] = index.data()[i] * stride;
      consecutive &= (*this)[i] == (*this)[0] + static_cast<i64>(i);
    }
  }
  i64 count() const { return static_cast<i64>(size()); }

  template <class T>
  void read(const T* source, i64 begin, i64 n, float* __restrict out) const {
    const i64* at = data() + begin;
    if (consecutive) {
      source += at[0];
      for (i64 i = 0; i < n; ++i) out[i] = static_cast<float>(source[i]);
    } else {
      for (i64 i = 0; i < n; ++i) out[i] = static_cast<float>(source[at[i]]);
    }
  }

  bool consecutive = true;
};

template <class T>
void gather(Strided<const T, 3> source, Indices i0, Indices i1, Indices i2, float scale,
            float shift, float low, float high, Dense<float, 3> out) {
  const Ramp ramp{scale, shift, low, high};
  const Offsets at[] = {{i0, source.stride(0)}, {i1, source.stride(1)}, {i2, source.stride(2)}};
  const i64 width = at[2].count(), out_stride[] = {at[1].count() * width, width};
  int fast = 2;
  for (int axis : {0, 1}) {
    if (at[axis].count() > 1 && std::abs(source.stride(axis)) < std::abs(source.stride(fast))) {
      fast = axis;
    }
  }
  if (fast == 2) {
    parallel_ranges(at[0].count() * at[1].count(), 32768 / width, [&](i64 begin, i64 end) {
      for (i64 row = begin; row < end; ++row) {
        const T* from = source.data() + at[0][row / at[1].count()] + at[1][row % at[1].count()];
        at[2].read(from, 0, width, out.data() + row * width);
        ramp.apply(out.data() + row * width, width);
      }
    });
    return;
  }
  // The source runs along another axis than the result: go through tiles that stay in the cache.
  constexpr i64 kTile = 64;
  const int other = 1 - fast;
  const i64 tiles = ceil_div(at[fast].count(), kTile);
  parallel_for(tiles * at[other].count(), [&](i64 task) {
    const i64 line = task % at[other].count(), first = task / at[other].count() * kTile;
    const i64 rows = std::min(kTile, at[fast].count() - first);
    float tile[kTile][kTile];
    for (i64 x = 0; x < width; x += kTile) {
      const i64 n = std::min(kTile, width - x);
      for (i64 i = 0; i < n; ++i) {
        at[fast].read(source.data() + at[other][line] + at[2][x + i], first, rows, tile[i]);
        ramp.apply(tile[i], rows);
      }
      for (i64 row = 0; row < rows; ++row) {
        float* to = out.data() + line * out_stride[other] + (first + row) * out_stride[fast] + x;
        for (i64 i = 0; i < n; ++i) to[i] = tile[i][row];
      }
    }
  });
}

// Sums f(x) in float32 over short stretches, and those in float64.
template <class Function>
double sum(const float* values, i64 count, Function f) {
  double total = 0;
  for (i64 start = 0; start < count; start += 32 * kLanes) {
    Vec part{};
    for (i64 i = start; i < std::min(count, start + 32 * kLanes); i += kLanes) {
      const i64 n = lanes_left(i, count);
      part += lane_numbers() < static_cast<int>(n) ? f(load(values + i, n)) : Vec{};
    }
    for (int lane = 0; lane < kLanes; ++lane) total += part[lane];
  }
  return total;
}

void plane_moments(Dense<const float, 3> x, Dense<double, 2> out) {
  const i64 count = side(x, 1) * side(x, 2);
  parallel_for(side(x, 0), [&](i64 plane) {
    const float* values = x.data() + plane * count;
    const float first = values[0];  // Taken off, so that a constant plane measures exactly.
    const double mean = first + sum(values, count, [&](Vec v) { return v - first; }) / count;
    const float centre = static_cast<float>(mean);
    Extremes extremes(first);
    extremes.take(values, count);
    double* row = out.data() + plane * 4;
    row[0] = mean;
    row[1] = sum(values, count, [&](Vec v) { return (v - centre) * (v - centre); });
    row[2] = extremes.low(), row[3] = extremes.high();
  });
}

// sums[c] += values[order[c]] * weights. The rows of `sums` and `weights` are contiguous.
void accumulate(Strided<float, 4> sums, Strided<const float, 4> values, Indices order,
                Strided<const float, 3> weights) {
  const i64 depth = side(sums, 1), height = side(sums, 2), width = side(sums, 3);
  const i64 step = values.stride(3);
  parallel_ranges(side(sums, 0) * depth, 16384 / (height * width), [&](i64 begin, i64 end) {
    for (i64 plane = begin; plane < end; ++plane) {
      const i64 c = plane / depth, z = plane % depth;
      for (i64 y = 0; y < height; ++y) {
        float* to = sums.data() + c * sums.stride(0) + z * sums.stride(1) + y * sums.stride(2);
        const float* weight = weights.data() + z * weights.stride(0) + y * weights.stride(1);
        const float* from = values.data() + order.data()[c] * values.stride(0) +
                            z * values.stride(1) + y * values.stride(2);
        for (i64 x = 0; x < width; x += kLanes) {
          const i64 n = lanes_left(x, width);
          Vec v{};
          if (step == 1) {
            v = load(from + x, n);
          } else {
            for (i64 lane = 0; lane < n; ++lane) v[lane] = from[(x + lane) * step];
          }
          store(to + x, load(to + x, n) + v * load(weight + x, n), n);
        }
      }
    }
  });
}

const bool bound = on_import([](nb::module_& m) {
  m.def("volume_gather_uint8", gather<std::uint8_t>, Unlocked());
  m.def("volume_gather_int8", gather<std::int8_t>, Unlocked());
  m.def("volume_gather_uint16", gather<std::uint16_t>, Unlocked());
  m.def("volume_gather_int16", gather<std::int16_t>, Unlocked());
  m.def("volume_gather_int32", gather<std::int32_t>, Unlocked());
  m.def("volume_gather_float32", gather<float>, Unlocked());
  m.def("volume_gather_float64", gather<double>, Unlocked());
  m.def("volume_plane_moments", plane_moments, Unlocked());
  m.def("volume_accumulate", accumulate, Unlocked());
});

}  // namespace
}  // namespace voxwarp
