// Applies a small matrix along one axis, to whole vectors at a time.
#pragma once

#include <vector>

#include "conv/pointwise.h"
#include "conv/rounded_sweep.h"

namespace voxwarp {

constexpr int kMaxPoints = 32;
using Offsets = std::array<i64, kMaxPoints>;

inline Offsets evenly(i64 stride) {
  Offsets offsets;
  for (int i = 0; i < kMaxPoints; ++i) offsets[i] = i * stride;
  return offsets;
}

// A sweep is two nested loops over runs of neighbouring vectors. For each vector, input i is at
// from + from_at[i] and output j at to + j * to_stride.
struct Sweep {
  struct Loop {
    i64 count, from_step, to_step;
  };

  const void* from;  // Floats, or halves for a `ShortBeginning` that reads those.
  const Offsets& from_at;
  float* to;
  i64 to_stride;
  i64 floats;  // In a run. They are rounded up to whole vectors.
  Loop inner = {1, 0, 0}, outer = {1, 0, 0};
};

class Transform {
 public:
  // `matrix` is (outputs, inputs). The usual ones of winograd_matrices.py have unrolled code.
  Transform(const std::vector<float>& matrix, int outputs);

  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }
  void operator()(const Sweep& sweep) const {
    unrolled_.plain ? unrolled_.plain(sweep) : general(sweep);
  }

  // Some transforms can put their inputs through a `ShortBeginning` as they load them.
  bool can_begin() const { return unrolled_.begun; }
  void operator()(const Sweep& sweep, const ShortBeginning& beginning) const {
    beginning.scale ? unrolled_.begun(sweep, beginning) : unrolled_.plain(sweep);
  }

  bool can_round() const { return unrolled_.rounded; }
  void operator()(const RoundedSweep& sweep) const { unrolled_.rounded(sweep); }

  struct Unrolled {
    void (*plain)(const Sweep&) = nullptr;
    void (*begun)(const Sweep&, const ShortBeginning&) = nullptr;
    void (*rounded)(const RoundedSweep&) = nullptr;
  };

 private:
  void general(const Sweep& sweep) const;
  template <int Block>
  void general(const Sweep& sweep) const;

  int inputs_, outputs_, block_;
  std::vector<float> blocks_;  // (blocks of outputs, inputs, block_)
  Unrolled unrolled_;
};

}  // namespace voxwarp
