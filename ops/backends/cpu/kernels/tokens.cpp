// Two kernels on rows of channels, for what lies between a transformer's products.
#include <cmath>

#include "core/kernel.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

constexpr i64 kTaskFloats = 16384;

// Copies the rows that `indices` names. A negative index gives zeros.
class GatherRows : public Kernel {
 public:
  explicit GatherRows(const Arguments& a)
      : x_(a.buffer("x")),
        y_(a.buffer("y")),
        width_(a.integer("width")),
        indices_(a.integers("indices")) {}

  void run() override {
    parallel_ranges(indices_.size(), kTaskFloats / width_, [&](i64 begin, i64 end) {
      for (i64 row = begin, count; row < end; row += count) {
        const i64 index = indices_[row];
        float* to = y_->data() + row * width_;
        count = 1;
        if (index < 0) {
          std::memset(to, 0, width_ * 4);
          continue;
        }
        while (row + count < end && indices_[row + count] == index + count) ++count;
        std::memcpy(to, x_->data() + index * width_, count * width_ * 4);
      }
    });
  }

 private:
  BufferRef x_, y_;
  i64 width_;
  std::vector<i64> indices_;
};

class LayerNorm : public Kernel {
 public:
  explicit LayerNorm(const Arguments& a)
      : x_(a.buffer("x")),
        y_(a.buffer("y")),
        rows_(a.integer("rows")),
        epsilon_(a.real("epsilon")),
        scale_(a.reals("scale")),
        bias_(a.reals("bias")) {}

  void run() override {
    const i64 width = scale_.size();
    parallel_ranges(rows_, kTaskFloats / width, [&](i64 begin, i64 end) {
      for (i64 row = begin; row < end; ++row) {
        normalise(x_->data() + row * width, y_->data() + row * width, width);
      }
    });
  }

 private:
  void normalise(const float* x, float* y, i64 width) const {
    const i64 whole = width / kLanes * kLanes, rest = width - whole;
    Vec sum = load(x + whole, rest);
    for (i64 c = 0; c < whole; c += kLanes) sum += load(x + c);
    const float mean = sum_of_lanes(sum) / width;
    const Vec last = lane_numbers() < int(rest) ? load(x + whole, rest) - mean : Vec{};
    Vec squares = last * last;
    for (i64 c = 0; c < whole; c += kLanes) squares += (load(x + c) - mean) * (load(x + c) - mean);
    const float inverse = 1 / std::sqrt(sum_of_lanes(squares) / width + epsilon_);
    const float *scale = scale_.data(), *bias = bias_.data();
    for (i64 c = 0; c < whole; c += kLanes) {
      store(y + c, (load(x + c) - mean) * inverse * load(scale + c) + load(bias + c));
    }
    if (rest)
      store(y + whole, last * inverse * load(scale + whole, rest) + load(bias + whole, rest), rest);
  }

  static float sum_of_lanes(Vec x) {
    VOXWARP_UNROLL
    for (int left = kLanes; left > 1; left /= 2) x = even_lanes(x, x) + odd_lanes(x, x);
    return x[0];
  }

  BufferRef x_, y_;
  i64 rows_;
  float epsilon_;
  std::vector<float> scale_, bias_;
};

const bool registered =
    register_kernel<GatherRows>("gather_rows") && register_kernel<LayerNorm>("layer_norm");

}  // namespace
}  // namespace voxwarp
