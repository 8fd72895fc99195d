// Transposes (images, rows, columns) to (images, columns, rows), into and out of channels-last. On
// the way out it can take the softmax over the channels while they are in the cache.
#include <algorithm>

#include "core/activations.h"
#include "core/kernel.h"
#include "core/memory.h"
#include "core/pool.h"
#include "core/unzip.h"

namespace voxwarp {
namespace {

// N vectors, `from_stride` apart, become N vectors `to_stride` apart.
template <int N>
VOXWARP_INLINE void move_whole(const float* from, i64 from_stride, float* to, i64 to_stride) {
  Vec v[N];
  VOXWARP_UNROLL
  for (int i = 0; i < N; ++i) v[i] = load(from + i * from_stride);
  unzip(v);
  VOXWARP_UNROLL
  for (int i = 0; i < N; ++i) store(to + i * to_stride, v[i]);
}

void move_part(const float* from, i64 from_stride, float* to, i64 to_stride, i64 rows,
               i64 columns) {
  Vec v[kLanes];
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) v[i] = i < rows ? load(from + i * from_stride, columns) : Vec{};
  unzip(v);
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < columns) store(to + i * to_stride, v[i], rows);
  }
}

void move(const float* from, i64 from_stride, float* to, i64 to_stride, i64 rows, i64 columns) {
  for (i64 row = 0; row < rows; row += kLanes) {
    const i64 height = std::min<i64>(kLanes, rows - row);
    const bool packed = height == kLanes && from_stride == columns;
    for (i64 column = 0; column < columns; column += kLanes) {
      const i64 width = std::min<i64>(kLanes, columns - column);
      const float* tile = from + row * from_stride + column;
      float* target = to + column * to_stride + row;
      if (height == kLanes && width == kLanes) {
        move_whole<kLanes>(tile, from_stride, target, to_stride);
      } else if (packed && columns == 2) {
        move_whole<2>(tile, kLanes, target, to_stride);
      } else if (packed && columns == 4) {
        move_whole<4>(tile, kLanes, target, to_stride);
      } else {
        move_part(tile, from_stride, target, to_stride, height, width);
      }
    }
  }
}

class Transpose : public Kernel {
 public:
  explicit Transpose(const Arguments& a)
      : x_(a.buffer("x")),
        y_(a.buffer("y")),
        images_(a.integer("images")),
        rows_(a.integer("rows")),
        columns_(a.integer("columns")),
        softmax_(a.integer("softmax")) {}

  // A task fills a tile in the cache, so that the result is written in long runs.
  void run() override {
    const i64 longest = round_up(8192 / std::min<i64>(rows_, 128), 64);
    const i64 width = softmax_ ? columns_ : std::min(columns_, longest);
    const i64 height = std::min(rows_, round_up(std::max<i64>(8192 / width, 128), 64));
    const i64 across = ceil_div(columns_, width), down = ceil_div(rows_, height);
    const bool streamed = images_ * rows_ * columns_ * 4 >= kStreamBytes;
    const bool joined = down == 1 && !softmax_;  // The tile is one run of the result.
    const i64 stride = joined ? height : spread(height);
    parallel_for(images_ * down * across, [&](i64 task) {
      const i64 image = task / across / down * rows_ * columns_;
      const i64 row = task / across % down * height, column = task % across * width;
      i64 rows = std::min(height, rows_ - row), columns = std::min(width, columns_ - column);
      float* tile = scratch(width * stride)[0];
      move(x_->data() + image + row * columns_ + column, columns_, tile, stride, rows, columns);
      if (softmax_) softmax(tile, stride, columns, rows);
      if (joined) rows *= columns, columns = 1;
      for (i64 c = 0; c < columns; ++c) {
        float* to = y_->data() + image + (column + c) * rows_ + row;
        streamed ? stream_copy(to, tile + c * stride, rows * 4)
                 : void(std::memcpy(to, tile + c * stride, rows * 4));
      }
      stream_fence();
    });
  }

 private:
  BufferRef x_, y_;
  i64 images_, rows_, columns_;
  bool softmax_;
};

const bool registered = register_kernel<Transpose>("transpose");

}  // namespace
}  // namespace voxwarp
