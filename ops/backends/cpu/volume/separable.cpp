// Resampling by a table of taps per axis, alone or fused with the choice of a label.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <vector>

#include "core/memory.h"
#include "volume/arrays.h"

namespace voxwarp {
namespace {

using Table = std::pair<Dense<const i64, 2>, Dense<const float, 2>>;

// Some rows of a table, and the range of the source that they read.
struct Axis {
  Axis(const Table& table, i64 first, i64 most)
      : taps(side(table.first, 1)),
        count(std::min(most, side(table.first, 0) - first)),
        index(table.first.data() + first * taps),
        weight(table.second.data() + first * taps),
        low(*std::min_element(index, index + count * taps)),
        extent(*std::max_element(index, index + count * taps) + 1 - low),
        picks(taps == 1 && std::all_of(weight, weight + count, [](float w) { return w == 1; })) {}

  i64 taps, count;
  const i64* index;
  const float* weight;
  i64 low, extent;
  bool picks;
};

// to[0, n) = the sum over row's taps of weight * from[(index - origin) * stride + (0, n)].
VOXWARP_INLINE void mix(const Axis& axis, i64 row, const float* from, i64 origin, i64 stride,
                        float* to, i64 n) {
  const i64* index = axis.index + row * axis.taps;
  const float* weight = axis.weight + row * axis.taps;
  i64 x = 0;
  for (; x + 4 * kLanes <= n; x += 4 * kLanes) {
    Vec sums[4] = {};
    for (i64 k = 0; k < axis.taps; ++k) {
      const float* line = from + (index[k] - origin) * stride + x;
      VOXWARP_UNROLL for (int v = 0; v < 4; ++v) sums[v] += load(line + v * kLanes) * weight[k];
    }
    VOXWARP_UNROLL for (int v = 0; v < 4; ++v) store(to + x + v * kLanes, sums[v]);
  }
  for (; x < n; x += kLanes) {
    const i64 lanes = lanes_left(x, n);
    Vec sum{};
    for (i64 k = 0; k < axis.taps; ++k) {
      sum += load(from + (index[k] - origin) * stride + x, lanes) * weight[k];
    }
    store(to + x, sum, lanes);
  }
}

i64 work_floats(const Axis& y, const Axis& x) {
  return (y.extent + 2 * kLanes) * x.extent + kLanes;
}

// Computes the plane `row` of the result. The source's rows are contiguous.
void resample_plane(const float* source, i64 plane_stride, i64 row_stride, const Axis& z, i64 row,
                    const Axis& y, const Axis& x, float* work, float* out, i64 out_stride) {
  const i64 width = x.extent;
  float *line = work, *columns = line + kLanes * width, *mixed = columns + kLanes * width;
  const float* plane = source + y.low * row_stride + x.low;
  if (z.picks) {
    plane += z.index[row] * plane_stride;
  } else {
    for (i64 j = 0; j < y.extent; ++j) {
      mix(z, row, plane + j * row_stride, 0, plane_stride, mixed + j * width, width);
    }
    plane = mixed, row_stride = width;
  }
  for (i64 first = 0; first < y.count; first += kLanes) {
    const i64 rows = lanes_left(first, y.count);
    float* to = out + first * out_stride;
    for (i64 j = 0; j < rows; ++j) {
      mix(y, first + j, plane, y.low, row_stride, line + j * width, width);
    }
    if (x.picks) {
      for (i64 j = 0; j < rows; ++j) {
        const float* from = line + j * width;
        for (i64 i = 0; i < x.count; ++i) to[j * out_stride + i] = from[x.index[i] - x.low];
      }
      continue;
    }
    // With a row in each lane, the last axis is vectorised like the others.
    for (i64 i = 0; i < width; ++i) {
      for (i64 j = 0; j < rows; ++j) columns[i * kLanes + j] = line[j * width + i];
    }
    for (i64 i = 0; i < x.count; ++i) {
      Vec sum{};
      for (i64 k = i * x.taps; k < (i + 1) * x.taps; ++k) {
        sum += load(columns + (x.index[k] - x.low) * kLanes, rows) * x.weight[k];
      }
      for (i64 j = 0; j < rows; ++j) to[j * out_stride + i] = sum[j];
    }
  }
}

void resample(Strided<const float, 3> source, std::vector<Table> tables, Strided<float, 3> out) {
  const Axis z(tables[0], 0, side(out, 0)), x(tables[2], 0, side(out, 2));
  const i64 rows = z.count >= 16 ? side(out, 1) : 64, bands = ceil_div(side(out, 1), rows);
  parallel_for(z.count * bands, [&](i64 task) {
    const i64 plane = task / bands, first = task % bands * rows;
    const Axis y(tables[1], first, rows);
    float* to = out.data() + plane * out.stride(0) + first * out.stride(1);
    resample_plane(source.data(), source.stride(0), source.stride(1), z, plane, y, x,
                   scratch(work_floats(y, x))[0], to, out.stride(1));
  });
}

constexpr i64 kTile[] = {16, 16, 32};
constexpr i64 kTileVoxels = kTile[0] * kTile[1] * kTile[2];

// Labels one tile. The taps are convex, so a class stays between its extremes in the source: one
// whose highest score is below another's lowest can't win, and is never interpolated.
class Tile {
 public:
  Tile(const Strided<const float, 4>& scores, const std::vector<Table>& tables, const i64* first)
      : scores_(scores),
        z_(tables[0], first[0], kTile[0]),
        y_(tables[1], first[1], kTile[1]),
        x_(tables[2], first[2], kTile[2]) {}

  // Writes the tile's labels, or returns false if a score is not finite.
  bool decide(const std::int32_t* labels, std::optional<float> threshold, std::int32_t* chosen) {
    const i64 classes = side(scores_, 0), plane_voxels = kTile[1] * kTile[2];
    auto [work, plane, best, highest] =
        scratch(work_floats(y_, x_), plane_voxels, kTileVoxels, classes);
    float floor = threshold.value_or(-INFINITY);
    for (i64 c = 0; c < classes; ++c) {
      const Extremes extremes = measure(c);
      if (!extremes.finite()) return false;
      highest[c] = extremes.high();
      if (!threshold) floor = std::max(floor, extremes.low());
    }
    floor -= 1e-5f * std::abs(floor);
    const auto rivals =
        std::count_if(highest, highest + classes, [&](float h) { return h >= floor; });
    std::fill_n(chosen, kTileVoxels, 0);
    std::fill_n(plane, plane_voxels, 0.0f);
    std::fill_n(best, kTileVoxels, threshold.value_or(-INFINITY));
    for (i64 c = 0; c < classes; ++c) {
      if (highest[c] < floor || labels[c] < 0) continue;
      if (!threshold && rivals == 1) return std::fill_n(chosen, kTileVoxels, labels[c]), true;
      for (i64 z = 0; z < z_.count; ++z) {
        resample_plane(scores_.data() + c * scores_.stride(0), scores_.stride(1), scores_.stride(2),
                       z_, z, y_, x_, work, plane, kTile[2]);
        for (i64 i = 0, at = z * plane_voxels; i < plane_voxels; i += kLanes, at += kLanes) {
          const Vec score = load(plane + i), bar = load(best + at);
          Ints held;
          std::memcpy(&held, chosen + at, sizeof held);
          held = score > bar ? labels[c] - Ints{} : held;
          std::memcpy(chosen + at, &held, sizeof held);
          if (!threshold) store(best + at, vmax(score, bar));
        }
      }
    }
    return true;
  }

 private:
  Extremes measure(i64 c) const {
    const float* corner = scores_.data() + c * scores_.stride(0) + z_.low * scores_.stride(1) +
                          y_.low * scores_.stride(2) + x_.low;
    Extremes extremes(*corner);
    for (i64 z = 0; z < z_.extent; ++z) {
      for (i64 y = 0; y < y_.extent; ++y) {
        extremes.take(corner + z * scores_.stride(1) + y * scores_.stride(2), x_.extent);
      }
    }
    return extremes;
  }

  const Strided<const float, 4>& scores_;
  Axis z_, y_, x_;
};

// Output index i of axis a takes row rows[a][i] of its table; the rows never decrease.
template <class Label>
bool decide(Strided<const float, 4> scores, std::vector<Table> tables,
            std::vector<Dense<const i64, 1>> rows, Dense<const std::int32_t, 1> labels,
            std::optional<float> threshold, Strided<Label, 3> out) {
  i64 tiles[3];
  for (int a = 0; a < 3; ++a) tiles[a] = ceil_div(side(tables[a].first, 0), kTile[a]);
  int order[] = {0, 1, 2};
  std::sort(order, order + 3,
            [&](int a, int b) { return std::abs(out.stride(a)) > std::abs(out.stride(b)); });
  std::atomic<bool> finite{true};
  parallel_for(tiles[0] * tiles[1] * tiles[2], [&](i64 task) {
    const i64 first[] = {task / tiles[2] / tiles[1] * kTile[0],
                         task / tiles[2] % tiles[1] * kTile[1], task % tiles[2] * kTile[2]};
    std::int32_t chosen[kTileVoxels];
    if (!Tile(scores, tables, first).decide(labels.data(), threshold, chosen)) {
      finite = false;
      return;
    }
    if (std::all_of(chosen, chosen + kTileVoxels, [](auto label) { return !label; })) return;
    struct {
      const i64* row;
      i64 begin, end, first, tile_stride, out_stride;
      i64 in_tile(i64 i) const { return (row[i] - first) * tile_stride; }
    } loops[3];
    const i64 tile_strides[] = {kTile[1] * kTile[2], kTile[2], 1};
    for (int level = 0; level < 3; ++level) {
      const int a = order[level];
      const i64 *row = rows[a].data(), *end = row + side(out, a);
      loops[level] = {row,
                      std::lower_bound(row, end, first[a]) - row,
                      std::lower_bound(row, end, first[a] + kTile[a]) - row,
                      first[a],
                      tile_strides[a],
                      out.stride(a)};
    }
    const auto [outer, middle, inner] = loops;
    for (i64 i = outer.begin; i < outer.end; ++i) {
      for (i64 j = middle.begin; j < middle.end; ++j) {
        const std::int32_t* from = chosen + outer.in_tile(i) + middle.in_tile(j);
        Label* to = out.data() + i * outer.out_stride + j * middle.out_stride;
        for (i64 k = inner.begin; k < inner.end; ++k) {
          const std::int32_t label = from[inner.in_tile(k)];
          if (label) to[k * inner.out_stride] = static_cast<Label>(label);
        }
      }
    }
  });
  return finite;
}

const bool bound = on_import([](nb::module_& m) {
  const auto any = nb::arg().noconvert();
  m.def("volume_resample", resample, Unlocked());
  m.def("volume_decide_uint8", decide<std::uint8_t>, any, any, any, any, nb::arg().none(), any,
        Unlocked());
  m.def("volume_decide_uint16", decide<std::uint16_t>, any, any, any, any, nb::arg().none(), any,
        Unlocked());
});

}  // namespace
}  // namespace voxwarp
