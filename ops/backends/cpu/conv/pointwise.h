// Scales, shifts and activates each value of a channels-last tensor as a kernel reads or writes it.
#pragma once

#include <optional>

#include "core/kernel.h"

namespace voxwarp {

// `count` pixels of `width` channels each, and the distances between pixels.
struct Pixels {
  const float* from;
  i64 from_stride;
  float* to;
  i64 to_stride;
  i64 count, width;
  const float* addend = nullptr;  // Laid out like `from`.
};

// This stands for max(y, y * slope), where y = x * scale + shift. Most convolutions need no more
// before them, and a transform can do it as it loads.
struct ShortBeginning {
  const float *scale = nullptr, *shift = nullptr;  // By channel. Null if nothing is to be done.
  float slope = 1;
};

// This stands for clamp(leaky(x + bias + addend)). Most convolutions need no more after them, and a
// register tile can do it itself.
struct ShortEnding {
  const float *bias = nullptr, *addend = nullptr;
  float slope = 1, low = -__builtin_inff(), high = __builtin_inff();
};

// Computes activation(x * scale + shift + addend), with a scale and shift for each channel.
class Pointwise {
 public:
  struct Parameters {
    const float *scale, *shift, *slope;
    float alpha, beta;
  };

  Pointwise(const Arguments& arguments, i64 channels);

  bool is_identity() const { return is_identity_; }

  bool is_linear() const { return is_linear_; }

  // Tells whether `short_ending` does the same as `apply`, given that the scale is 1.
  bool is_short() const { return is_short_; }
  ShortEnding short_ending(i64 channel) const;

  // Returns the `ShortBeginning` that does the same as `apply` for image `n`, if there is one.
  std::optional<ShortBeginning> short_beginning(i64 n) const;

  // Takes in the scale and shift, which an earlier kernel may have computed. Call once per run.
  void prepare();

  // Transforms pixels that belong to image `n` and begin at `channel`.
  void apply(i64 n, i64 channel, const Pixels& pixels) const;

 private:
  i64 channels_;
  // Whole pixels are handled this many at a time, so that few channels still fill the vectors.
  // The per-channel parameters are stored as many times over.
  i64 repeats_, pitch_;
  BufferRef affine_;  // (images, 2, channels), or null.
  i64 images_;
  std::vector<float> repeated_affine_, repeated_slope_;
  float alpha_, beta_;
  bool is_linear_, is_identity_, is_short_;
  void (*map_)(const Parameters&, const Pixels&);
};

}  // namespace voxwarp
