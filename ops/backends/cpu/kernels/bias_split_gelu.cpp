// Adds a bias to each row, then multiplies its left half by the GELU of its right half.
#include <algorithm>

#include "core/activations.h"
#include "core/kernel.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

class BiasSplitGelu : public Kernel {
 public:
  explicit BiasSplitGelu(const Arguments& a)
      : x_(a.buffer("x")),
        bias_(a.buffer("bias")),
        y_(a.buffer("y")),
        rows_(a.integer("rows")),
        half_(a.integer("half")) {}

  void run() override {
    parallel_ranges(rows_, 8192 / half_, [&](i64 begin, i64 end) {
      const float* bias = bias_->data();
      for (i64 row = begin; row < end; ++row) {
        const float* x = x_->data() + row * 2 * half_;
        for (i64 c = 0; c < half_; c += kLanes) {
          const i64 lanes = std::min<i64>(kLanes, half_ - c);
          const auto value = [&](i64 at) { return load(x + at, lanes) + load(bias + at, lanes); };
          store(y_->data() + row * half_ + c, value(c) * gelu(value(half_ + c)), lanes);
        }
      }
    });
  }

 private:
  BufferRef x_, bias_, y_;
  i64 rows_, half_;
};

const bool registered = register_kernel<BiasSplitGelu>("bias_split_gelu");

}  // namespace
}  // namespace voxwarp
