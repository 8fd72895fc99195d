// What is done to each value of a channels-last tensor as a kernel reads or writes it.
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

// max(y, y * slope) of y = x * scale + shift: most convolutions begin with no more than this, which
// a transform can do as it loads.
struct ShortBeginning {
  const float *scale = nullptr, *shift = nullptr;  // By channel. Null if nothing is to be done.
  float slope = 1;
};

// clamp(leaky(x + bias + addend)): most convolutions end with no more than this, which a register
// tile can do itself.
struct ShortEnding {
  const float *bias = nullptr, *addend = nullptr;
  float slope = 1, low = -__builtin_inff(), high = __builtin_inff();
};

// activation(x * scale + shift + addend), with a scale and shift for each channel.
class Pointwise {
 public:
  struct Parameters {
    const float *scale, *shift, *slope;
    float alpha, beta;
  };

  Pointwise(const Arguments& arguments, i64 channels);

  bool is_identity() const { return is_identity_; }

  bool is_linear() const { return is_linear_; }

  // Whether `short_ending` does the same, given that the scale is 1.
  bool is_short() const { return is_short_; }
  ShortEnding short_ending(i64 channel) const;

  // What does the same for image `n`, if anything does.
  std::optional<ShortBeginning> short_beginning(i64 n) const;

  // Takes in the scale and shift, which an earlier kernel may have computed. Call once per run.
  void prepare();

  // The pixels belong to image `n` and begin at `channel`.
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
