// Nearest resize of any element type, by a table of source indices for each axis.
#include <algorithm>

#include "core/kernel.h"
#include "core/memory.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

class ResizeNearest : public Kernel {
 public:
  // An item is what moves as one: an element, or all channels of a channels-last pixel.
  explicit ResizeNearest(const Arguments& a)
      : x_(a.buffer("x")),
        y_(a.buffer("y")),
        planes_(a.integer("planes")),
        item_(a.integer("item_bytes")),
        in_(a.triple("input_size")),
        from_{a.integers("from_z"), a.integers("from_y"), a.integers("from_x")} {
    doubles_ = true;
    for (std::size_t i = 0; i < from_[2].size(); ++i) doubles_ &= from_[2][i] == i64(i / 2);
    doubles_ &= from_[2].size() % 2 == 0;
  }

  // A task builds some rows of one slice in the cache and copies them to each slice that repeats
  // it.
  void run() override {
    const i64 depth = from_[0].size(), height = from_[1].size(), row = from_[2].size() * item_;
    const i64 band = std::clamp<i64>(16384 / row, 1, height), bands = ceil_div(height, band);
    const bool streamed = planes_ * depth * height * row >= kStreamBytes;
    parallel_ranges(planes_ * bands * depth, 65536 / (band * row) + 1, [&](i64 begin, i64 end) {
      char* rows = reinterpret_cast<char*>(scratch(ceil_div(band * row, 4))[0]);
      for (i64 task = begin; task < end; ++task) {
        const i64 z = task % depth, top = task / depth % bands * band, plane = task / depth / bands;
        const i64 count = std::min(band, height - top);
        if (task == begin || z == 0 || from_[0][z] != from_[0][z - 1]) {
          const i64 slice = (plane * in_[0] + from_[0][z]) * in_[1];
          for (i64 y = 0; y < count; ++y) {
            expand(x_->data<char>() + (slice + from_[1][top + y]) * in_[2] * item_, rows + y * row);
          }
        }
        char* to = y_->data<char>() + ((plane * depth + z) * height + top) * row;
        streamed ? stream_copy(to, rows, count * row) : void(std::memcpy(to, rows, count * row));
      }
      stream_fence();
    });
  }

 private:
  template <int Bytes>
  void expand_items(const char* __restrict from, char* __restrict to) const {
    const i64 width = from_[2].size(), *index = from_[2].data();
    i64 x = 0;
    if constexpr (Bytes == 4) {
      for (; doubles_ && x < width; x += kLanes) {
        const auto* source = reinterpret_cast<const float*>(from) + x / 2;
        store(reinterpret_cast<float*>(to) + x,
              doubled(load(source, std::min<i64>(kLanes, width - x) / 2), Lanes{}));
      }
    }
    for (; x < width; ++x) std::memcpy(to + x * Bytes, from + index[x] * Bytes, Bytes);
  }

  template <int... I>
  static Vec doubled(Vec v, std::integer_sequence<int, I...>) {
    return Vec{v[I / 2]...};
  }

  void expand(const char* from, char* to) const {
    switch (item_) {
      case 1:
        return expand_items<1>(from, to);
      case 2:
        return expand_items<2>(from, to);
      case 4:
        return expand_items<4>(from, to);
      case 8:
        return expand_items<8>(from, to);
    }
    for (i64 x : from_[2]) to = std::copy_n(from + x * item_, item_, to);
  }

  BufferRef x_, y_;
  i64 planes_, item_;
  Triple in_;
  std::vector<i64> from_[3];
  bool doubles_;
};

const bool registered = register_kernel<ResizeNearest>("resize_nearest");

}  // namespace
}  // namespace voxwarp
