// The array types of the volume kernels. arrays/volume.py checks shapes and indices beforehand.
#pragma once

#include <algorithm>

#include "core/bindings.h"
#include "core/pool.h"
#include "core/simd.h"

namespace voxwarp {

template <class T, int Rank>
using Strided = nb::ndarray<T, nb::ndim<Rank>, nb::device::cpu>;
template <class T, int Rank>
using Dense = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class Array>
i64 side(const Array& array, int axis) {
  return static_cast<i64>(array.shape(axis));
}

// Counts how many of the `count` items from `at` on fit a vector.
inline i64 lanes_left(i64 at, i64 count) { return std::min<i64>(kLanes, count - at); }

// Tracks the extremes of some floats, and whether all are finite.
class Extremes {
 public:
  explicit Extremes(float first) : low_(splat(first)), high_(low_) {}

  void take(const float* values, i64 count) {
    for (i64 i = 0; i < count; i += kLanes) {
      const i64 n = lanes_left(i, count);
      const Vec v = lane_numbers() < static_cast<int>(n) ? load(values + i, n) : low_;
      low_ = vmin(v, low_), high_ = vmax(v, high_), poison_ += v * 0.0f;
    }
  }
  float low() const {
    return reduce(low_, [](float a, float b) { return std::min(a, b); });
  }
  float high() const {
    return reduce(high_, [](float a, float b) { return std::max(a, b); });
  }
  bool finite() const {
    return reduce(poison_, [](float a, float b) { return a + b; }) == 0;
  }

 private:
  template <class Join>
  static float reduce(Vec v, Join join) {
    float result = v[0];
    for (int lane = 1; lane < kLanes; ++lane) result = join(result, v[lane]);
    return result;
  }

  Vec low_, high_, poison_{};
};

}  // namespace voxwarp
