// Scales, shifts and activates each value of a channels-last tensor as a kernel reads or writes it.
#pragma once

#include <optional>

#include "core/halves.h"
#include "core/kernel.h"

namespace voxwarp {

// `count` pixels of `width` channels each, and the distances between pixels.
struct Pixels {
  const void* from;  // Floats, or halves for a `Pointwise` that reads those.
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
  bool reads_halves = false;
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
    const float* tail;  // Of GELU's form.
  };

  enum class Kind {
    kNone,
    kLeaky,
    kPrelu,
    kClip,
    kElu,
    kSigmoid,
    kSilu,
    kHardSwish,
    kGelu,
    kRoughGelu,
    kTanh
  };

  Pointwise(const Arguments& arguments, i64 channels, bool reads_halves = false);

  bool is_identity() const { return is_linear() && images_ == 0; }

  bool is_linear() const { return kind_ == Kind::kNone; }

  // Tells whether `short_ending` does the same as `apply`, given that the scale is 1.
  bool is_short() const { return is_linear() || kind_ == Kind::kLeaky || kind_ == Kind::kClip; }
  ShortEnding short_ending(i64 channel) const;

  // Returns the `ShortBeginning` that does the same as `apply` for image `n`, if there is one.
  std::optional<ShortBeginning> short_beginning(i64 n) const;

  // Takes in the scale and shift, which an earlier kernel may have computed. Call once per run.
  // `unit` is what a stored 1 stands for.
  void prepare(float unit = 1);

  // Returns a size that no result exceeds, given one that no input does.
  double bound(double input) const;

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
  float limit_;  // No scaled and shifted value is larger, as is known of a norm's.
  Kind kind_;
  const float* tail_;
  bool reads_halves_;
  void (*map_)(const Parameters&, const Pixels&);
};

}  // namespace voxwarp
