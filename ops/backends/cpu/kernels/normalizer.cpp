// Turns a tensor's moments into the scale and shift of each channel, for instance or group norm.
// The tensor may lack its convolution's bias, which is then given as `offset`.
#include <algorithm>
#include <cmath>

#include "core/kernel.h"

namespace voxwarp {
namespace {

class Normalizer : public Kernel {
 public:
  explicit Normalizer(const Arguments& a)
      : moments_(a.buffer("moments")),
        affine_(a.buffer("affine")),
        images_(a.integer("images")),
        groups_(a.integer("groups")),
        epsilon_(a.real("epsilon")),
        scale_(a.reals("scale")),
        bias_(a.reals("bias")),
        offset_(a.reals("offset")) {}

  void run() override {
    const i64 channels = scale_.size(), members = channels / groups_;
    for (i64 n = 0; n < images_; ++n) {
      const double* moments = moments_->data<double>() + n * 2 * channels;
      float* affine = affine_->data() + n * 2 * channels;
      for (i64 first = 0; first < channels; first += members) {
        double mean = 0, variance = 0;
        for (i64 c = first; c < first + members; ++c) {
          mean += moments[c] + offset_[c];
        }
        mean /= members;
        for (i64 c = first; c < first + members; ++c) {
          const double apart = moments[c] + offset_[c] - mean;
          variance += moments[channels + c] - moments[c] * moments[c] + apart * apart;
        }
        const double inverse = 1 / std::sqrt(std::max(variance / members, 0.0) + epsilon_);
        for (i64 c = first; c < first + members; ++c) {
          affine[c] = scale_[c] * inverse;
          affine[channels + c] = bias_[c] - (mean - offset_[c]) * affine[c];
        }
      }
    }
  }

 private:
  BufferRef moments_, affine_;
  i64 images_, groups_;
  float epsilon_;
  std::vector<float> scale_, bias_, offset_;
};

const bool registered = register_kernel<Normalizer>("normalizer");

}  // namespace
}  // namespace voxwarp
