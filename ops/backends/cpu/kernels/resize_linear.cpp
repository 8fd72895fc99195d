// Linear resize of a channels-last tensor: four input rows are blended into one, then along it.
#include <algorithm>

#include "core/kernel.h"
#include "core/memory.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

class ResizeLinear : public Kernel {
 public:
  explicit ResizeLinear(const Arguments& a)
      : x_(a.buffer("x")),
        y_(a.buffer("y")),
        images_(a.integer("images")),
        channels_(a.integer("channels")),
        in_(a.triple("input_size")) {
    for (const Arguments& axis : a.children("axes")) {
      axes_.push_back({axis.integers("low"), axis.integers("high"), axis.reals("weight")});
    }
  }

  void run() override {
    const i64 depth = axes_[0].low.size(), height = axes_[1].low.size();
    const i64 from_row = in_[2] * channels_, to_row = axes_[2].low.size() * channels_;
    const i64 rows = images_ * depth * height;
    parallel_ranges(rows, 16384 / to_row, [&](i64 begin, i64 end) {
      const auto [blended, result] = scratch(from_row, to_row);
      for (i64 row = begin; row < end; ++row) {
        blend_rows(row / height / depth, row / height % depth, row % height, blended);
        blend_along(blended, result);
        float* to = y_->data() + row * to_row;
        rows * to_row * 4 >= kStreamBytes ? stream_copy(to, result, to_row * 4)
                                          : void(std::memcpy(to, result, to_row * 4));
      }
      stream_fence();
    });
  }

 private:
  struct Axis {
    std::vector<i64> low, high;
    std::vector<float> weight;
  };

  static VOXWARP_INLINE Vec mix(Vec a, Vec b, float weight) {
    return a * (1 - weight) + b * weight;
  }

  void blend_rows(i64 n, i64 z, i64 y, float* to) const {
    const i64 floats = in_[2] * channels_;
    const auto row = [&](i64 at_z, i64 at_y) {
      return x_->data() + ((n * in_[0] + at_z) * in_[1] + at_y) * floats;
    };
    const Axis &along_z = axes_[0], &along_y = axes_[1];
    const float *a = row(along_z.low[z], along_y.low[y]), *b = row(along_z.low[z], along_y.high[y]);
    const float *c = row(along_z.high[z], along_y.low[y]),
                *d = row(along_z.high[z], along_y.high[y]);
    const float down = along_y.weight[y], deep = along_z.weight[z];
    for (i64 i = 0; i < floats; i += kLanes) {
      const i64 lanes = std::min<i64>(kLanes, floats - i);
      const Vec near = mix(load(a + i, lanes), load(b + i, lanes), down);
      store(to + i,
            a == c ? near : mix(near, mix(load(c + i, lanes), load(d + i, lanes), down), deep));
    }
  }

  // A last vector that is not full spills into the next pixel, which is written after it.
  void blend_along(const float* from, float* to) const {
    const Axis& axis = axes_[2];
    const i64 channels = channels_, width = axis.low.size();
    for (i64 x = 0; x < width; ++x, to += channels) {
      const float *a = from + axis.low[x] * channels, *b = from + axis.high[x] * channels;
      const float weight = axis.weight[x];
      for (i64 c = 0; c < channels; c += kLanes)
        store(to + c, mix(load(a + c), load(b + c), weight));
    }
  }

  BufferRef x_, y_;
  i64 images_, channels_;
  Triple in_;
  std::vector<Axis> axes_;
};

const bool registered = register_kernel<ResizeLinear>("resize_linear");

}  // namespace
}  // namespace voxwarp
