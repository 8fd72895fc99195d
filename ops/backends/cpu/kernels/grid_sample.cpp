// grid_sample on channels-first tensors, from a stored grid or from an affine matrix.
//
// A task first works out, for a run of output points, where each reads and with what weights, and
// then goes through the channels. The two neighbours along x come from one 8-byte load. Plain loads
// beat gather instructions on AMD processors, and take 64-bit offsets.
#include <algorithm>

#include "core/kernel.h"
#include "core/memory.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

enum class Padding { kZeros, kBorder, kReflection };

using Offsets = std::int64_t __attribute__((vector_size(kLanes * 8)));

template <int... I>
VOXWARP_INLINE Vec load_pairs(const float* plane, const i64* at, std::integer_sequence<int, I...>) {
  using Doubles = double __attribute__((vector_size(kLanes * 4)));
  const auto pair = [&](int lane) {
    double both;
    std::memcpy(&both, plane + at[lane], sizeof both);
    return both;
  };
  return (Vec)Doubles{pair(I)...};
}

template <int... I>
VOXWARP_INLINE Vec load_singles(const float* plane, const i64* at,
                                std::integer_sequence<int, I...>) {
  return Vec{plane[at[I]]...};
}

// What one vector of output points reads from each channel.
template <int Rows>
struct Taps {
  i64 at[Rows][kLanes];  // Always inside the plane, whether the row is used or not.
  Vec row_weight[Rows];
  Ints row_inside[Rows];
  Vec weight[2];  // Of the first and second value of the pair.
  Ints inside[2];
};

class GridSample : public Kernel {
 public:
  explicit GridSample(const Arguments& a)
      : x_(a.buffer("x")),
        grid_(a.buffer("grid")),
        theta_(a.buffer("theta")),
        y_(a.buffer("y")),
        batch_(a.integer("batch")),
        channels_(a.integer("channels")),
        rank_(a.integer("rank")),
        in_(a.triple("input_size")),
        out_(a.triple("output_size")),
        linear_(a.text("mode") == "linear"),
        corners_(a.integer("align_corners")),
        grid_corners_(theta_ && a.integer("grid_align_corners")) {
    const std::string padding = a.text("padding_mode");
    padding_ = padding == "zeros"    ? Padding::kZeros
               : padding == "border" ? Padding::kBorder
                                     : Padding::kReflection;
  }

  void run() override {
    // Many channels get long runs, so that a channel's plane is used well while it is cached.
    const i64 points = volume(out_), run = channels_ > 4 ? 1024 : 256;
    const i64 runs = ceil_div(points, run);
    parallel_for(batch_ * runs, [&](i64 task) {
      const i64 n = task / runs, first = task % runs * run, count = std::min(run, points - first);
      if (!linear_)
        return rank_ == 2 ? sample<2, 1>(n, first, count) : sample<3, 1>(n, first, count);
      rank_ == 2 ? sample<2, 2>(n, first, count) : sample<3, 4>(n, first, count);
    });
  }

 private:
  // Finds the normalised coordinates, x first, of `count` points.
  template <int Rank>
  VOXWARP_INLINE void coordinates(i64 n, i64 first, i64 count, Vec (&g)[3]) const {
    if (theta_) return affine_coordinates<Rank>(n, first, g);
    const float* grid = grid_->data() + (n * volume(out_) + first) * Rank;
    float last[kLanes * Rank];
    if (count < kLanes) {
      std::fill(std::copy_n(grid, count * Rank, last), std::end(last), 0.0f);
      grid = last;
    }
    if (Rank == 2) {
      const Vec a = load(grid), b = load(grid + kLanes);
      g[0] = even_lanes(a, b), g[1] = odd_lanes(a, b);
    } else {
      float split[3][kLanes];
      for (int i = 0; i < kLanes; ++i) {
        split[0][i] = grid[3 * i], split[1][i] = grid[3 * i + 1], split[2][i] = grid[3 * i + 2];
      }
      for (int axis = 0; axis < 3; ++axis) g[axis] = load(split[axis]);
    }
  }

  template <int Rank>
  VOXWARP_INLINE void affine_coordinates(i64 n, i64 first, Vec (&g)[3]) const {
    i64 index[3] = {first % out_[2], first / out_[2] % out_[1], first / out_[2] / out_[1]};
    Vec base[3];
    for (int axis = 0; axis < 3; ++axis) base[axis] = splat(index[axis]);
    base[0] += to_float(lane_numbers());
    if (index[0] + kLanes > out_[2]) {
      for (int i = 0; i < kLanes; ++i) {
        for (int axis = 0; axis < 3; ++axis) base[axis][i] = index[axis];
        if (++index[0] < out_[2]) continue;
        index[0] = 0;
        if (++index[1] == out_[1]) index[1] = 0, ++index[2];
      }
    }
    for (int axis = 0; axis < Rank; ++axis) {
      const float size = out_[2 - axis];
      base[axis] = !grid_corners_ ? (2 * base[axis] + (1 - size)) / size
                   : size > 1     ? (2 * base[axis] + (1 - size)) / (size - 1)
                                  : splat(-1);
    }
    const float* theta = theta_->data() + n * Rank * (Rank + 1);
    for (int row = 0; row < Rank; ++row, theta += Rank + 1) {
      g[row] = splat(theta[Rank]);
      for (int axis = 0; axis < Rank; ++axis) g[row] += theta[axis] * base[axis];
    }
  }

  // Turns a normalised coordinate into a finite position in cells. NaN lands before the first.
  VOXWARP_INLINE Vec position(Vec g, float size) const {
    Vec p = corners_ ? (g + 1) * ((size - 1) / 2) : (g + 1) * (size / 2) - 0.5f;
    if (padding_ == Padding::kZeros) {
      if (corners_ && size == 1) p = g - g == 0 ? p : splat(-2);
      return vmin(vmax(p, splat(-2)), splat(size + 1));
    }
    if (padding_ == Padding::kReflection) {
      const float low = corners_ ? 0 : -0.5f, period = 2 * (corners_ ? size - 1 : size);
      p -= low;
      p = vabs(p - vround(p / period) * period) + low;
    }
    return vmin(vmax(p, splat(0)), splat(size - 1));
  }

  template <int Rank, int Rows>
  VOXWARP_INLINE void locate(const Vec (&g)[3], Taps<Rows>& taps) const {
    constexpr bool kLinear = Rows > 1;
    Ints cell[3];
    Vec fraction[3];
    for (int axis = 0; axis < Rank; ++axis) {
      const Vec p = position(g[axis], in_[2 - axis]), whole = kLinear ? vfloor(p) : vround(p);
      cell[axis] = to_int(whole), fraction[axis] = p - whole;
    }
    const auto clamp = [](Ints i, i64 last) {
      i = i > static_cast<int>(last) ? static_cast<int>(last) + Ints{} : i;
      return i < 0 ? Ints{} : i;
    };
    // The pair is moved inside the row, so each of its two values is the left neighbour, the right
    // one, or neither.
    const Ints start = clamp(cell[0], in_[2] - (kLinear ? 2 : 1));
    for (int i = 0; i < 2; ++i) {
      const Ints left = start + i == cell[0], right = start + i == cell[0] + 1;
      taps.inside[i] = kLinear ? left | right : left;
      taps.weight[i] = left ? 1 - fraction[0] : fraction[0];
    }
    VOXWARP_UNROLL
    for (int row = 0; row < Rows; ++row) {
      Offsets at{};
      Vec weight = splat(1);
      Ints inside = ~Ints{};
      VOXWARP_UNROLL
      for (int axis = Rank - 1; axis > 0; --axis) {
        const int far = row >> (axis - 1) & 1;
        const Ints i = clamp(cell[axis] + far, in_[2 - axis] - 1);
        inside &= i == cell[axis] + far;
        weight *= far ? fraction[axis] : 1 - fraction[axis];
        at = (at + __builtin_convertvector(i, Offsets)) * in_[3 - axis];
      }
      at += __builtin_convertvector(start, Offsets);
      std::memcpy(taps.at[row], &at, sizeof at);
      taps.row_weight[row] = weight, taps.row_inside[row] = inside;
    }
  }

  // Values outside are dropped by selection, not by a weight of 0: they may be NaN.
  template <bool Paired, int Rows>
  VOXWARP_INLINE Vec interpolate(const float* plane, const Taps<Rows>& taps) const {
    if (Rows == 1) {
      return taps.inside[0] & taps.row_inside[0] ? load_singles(plane, taps.at[0], Lanes{}) : Vec{};
    }
    Vec sum[2] = {};
    VOXWARP_UNROLL
    for (int row = 0; row < Rows; ++row) {
      Vec value[2] = {};
      if (Paired) {
        using Half = std::make_integer_sequence<int, kLanes / 2>;
        const Vec a = load_pairs(plane, taps.at[row], Half{});
        const Vec b = load_pairs(plane, taps.at[row] + kLanes / 2, Half{});
        value[0] = even_lanes(a, b), value[1] = odd_lanes(a, b);
      } else {
        value[0] = load_singles(plane, taps.at[row], Lanes{});
      }
      for (int i = 0; i < 2; ++i) {
        sum[i] += (Vec)((Ints)value[i] & taps.row_inside[row]) * taps.row_weight[row];
      }
    }
    return (Vec)((Ints)sum[0] & taps.inside[0]) * taps.weight[0] +
           (Vec)((Ints)sum[1] & taps.inside[1]) * taps.weight[1];
  }

  template <int Rank, int Rows>
  void sample(i64 n, i64 first, i64 count) const {
    const i64 vectors = ceil_div(count, kLanes);
    auto* taps = reinterpret_cast<Taps<Rows>*>(scratch(vectors * sizeof(Taps<Rows>) / 4)[0]);
    for (i64 v = 0; v < vectors; ++v) {
      Vec g[3];
      coordinates<Rank>(n, first + v * kLanes, count - v * kLanes, g);
      locate<Rank>(g, taps[v]);
      prefetch(x_->data() + n * channels_ * volume(in_), taps[v]);
    }
    for (i64 c = n * channels_; c < (n + 1) * channels_; ++c) {
      const float* plane = x_->data() + c * volume(in_);
      float* y = y_->data() + c * volume(out_) + first;
      in_[2] > 1 ? sample_plane<true>(plane, taps, y, count)
                 : sample_plane<false>(plane, taps, y, count);
    }
  }

  // A grid's rows run across the input's, which the processor's prefetcher doesn't foresee.
  template <int Rows>
  static VOXWARP_INLINE void prefetch(const float* plane, const Taps<Rows>& taps) {
    VOXWARP_UNROLL
    for (int row = 0; row < Rows; ++row) {
      __builtin_prefetch(plane + taps.at[row][0]);
      __builtin_prefetch(plane + taps.at[row][kLanes - 1]);
    }
  }

  template <bool Paired, int Rows>
  __attribute__((noinline)) void sample_plane(const float* plane, const Taps<Rows>* taps, float* y,
                                              i64 count) const {
    const float* next_plane = plane + volume(in_);
    for (; count > 0; count -= kLanes, y += kLanes, ++taps) {
      prefetch(next_plane, *taps);
      const Vec value = interpolate<Paired>(plane, *taps);
      count >= kLanes ? store(y, value) : store(y, value, count);
    }
  }

  BufferRef x_, grid_, theta_, y_;
  i64 batch_, channels_, rank_;
  Triple in_, out_;
  bool linear_, corners_, grid_corners_;
  Padding padding_;
};

const bool registered = register_kernel<GridSample>("grid_sample");

}  // namespace
}  // namespace voxwarp
