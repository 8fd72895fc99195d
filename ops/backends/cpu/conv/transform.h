// A small matrix applied along one axis, to whole vectors at a time.
#pragma once

#include <vector>

#include "core/kernel.h"

namespace voxwarp {

constexpr int kMaxPoints = 32;
using Offsets = std::array<i64, kMaxPoints>;

inline Offsets evenly(i64 stride) {
  Offsets offsets;
  for (int i = 0; i < kMaxPoints; ++i) offsets[i] = i * stride;
  return offsets;
}

// Two nested loops. At each turn, input i is at from + from_at[i] and output j at to + j *
// to_stride.
struct Sweep {
  struct Loop {
    i64 count, from_step, to_step;
  };

  // Along `floats` neighbouring floats, rounded up to whole vectors.
  static Loop along(i64 floats) { return {ceil_div(floats, kLanes), kLanes, kLanes}; }

  const float* from;
  const Offsets& from_at;
  float* to;
  i64 to_stride;
  Loop inner;
  Loop outer = {1, 0, 0};
};

class Transform {
 public:
  // `matrix` is (outputs, inputs). The matrices of winograd_matrices.py have unrolled code.
  Transform(const std::vector<float>& matrix, int outputs);

  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }
  void operator()(const Sweep& sweep) const { unrolled_ ? unrolled_(sweep) : general(sweep); }

 private:
  void general(const Sweep& sweep) const;
  template <int Block>
  void general(const Sweep& sweep) const;

  int inputs_, outputs_, block_;
  std::vector<float> blocks_;  // (blocks of outputs, inputs, block_)
  void (*unrolled_)(const Sweep&) = nullptr;
};

}  // namespace voxwarp
