// How the mesh engine's head and skin move. `ops/arrays/faces.py` describes the arguments.
#include "raster/arrays.h"
#include "raster/plane.h"

namespace voxwarp::raster {
namespace {

void relief_flow(Packed<const float, -1, -1, 2> feet, Packed<const float, -1, -1, -1> above,
                 Packed<const float, -1> slices, int top, int left, Packed<const float, 2> slant,
                 Field weight, Packed<const float, 2> cell, Packed<float, -1, -1, 2> out) {
  check_same_size(out, feet, weight);
  const int rows = out.shape(0), columns = out.shape(1), count = above.shape(0);
  if (top < 0 || left < 0 || top + above.shape(1) > out.shape(0) ||
      left + above.shape(2) > out.shape(1) || slices.shape(0) != above.shape(0)) {
    throw std::invalid_argument("the lines of sight do not fit the flow or the slices");
  }
  Plane heights(rows, columns, [](i64) { return 0.0f; });
  for (std::size_t y = 0; y < above.shape(1); ++y) {
    for (std::size_t x = 0; x < above.shape(2); ++x) {
      int k = 1;
      while (k < count && !(above(k, y, x) < 0)) ++k;
      if (k >= count) continue;
      const float outside = above(k - 1, y, x);
      const float share = outside / std::max(outside - above(k, y, x), 1e-6f);
      heights.row(top + y)[left + x] = slices(k - 1) + share * (slices(k) - slices(k - 1));
    }
  }
  heights = heights.blurred(gaussian(5, 0.8f));
  const float wide = cell(0), high = cell(1), across = 1 / wide, down = 1 / high;
  const float lean_x = slant(0), lean_y = slant(1);
  for (i64 row = 0, i = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column, ++i) {
      const float x = feet.data()[2 * i] + heights[i] * lean_x;
      const float y = feet.data()[2 * i + 1] + heights[i] * lean_y;
      const float share = sample_linear(weight.data(), rows, columns, x * across, y * down);
      out.data()[2 * i] = (x - column * wide) * share;
      out.data()[2 * i + 1] = (y - row * high) * share;
    }
  }
}

// `size` itself up to `knee` times the limit, then ever closer to the limit.
VOXWARP_INLINE Vec soft_limit(Vec size, Vec limit, float knee) {
  const Vec straight = knee * limit, rest = limit - straight;
  const Vec fall = vexp(-2 * vmax(size - straight, Vec{}) / vmax(rest, splat(1e-12f)));
  return vmin(size, straight) + rest * (1 - fall) / (1 + fall);
}

void hold_flow(Packed<const float, -1, 2> directions, Packed<const float, -1, -1, -1> walls,
               Field room, Packed<float, -1, -1, 2> flow) {
  check_same_size(flow, room);
  if (walls.shape(0) != directions.shape(0) || walls.size() != walls.shape(0) * room.size()) {
    throw std::invalid_argument("each direction needs a wall of the flow's size");
  }
  const i64 count = room.size();
  for (i64 i = 0; i < count; i += kLanes) {
    const i64 lanes = std::min<i64>(kLanes, count - i);
    float* ways = flow.data() + 2 * i;
    Vec x{}, y{};
    for (int k = 0; k < lanes; ++k) x[k] = ways[2 * k], y[k] = ways[2 * k + 1];
    for (std::size_t wall = 0; wall < walls.shape(0); ++wall) {
      const float dx = directions(wall, 0), dy = directions(wall, 1);
      const Vec way = vmax(dx * x + dy * y, Vec{});
      const Vec most = load(walls.data() + wall * count + i, lanes);
      if (all(way <= 0.7f * most)) continue;
      const Vec excess = way - soft_limit(way, most, 0.7f);
      x -= dx * excess, y -= dy * excess;
    }
    Vec length = x * x + y * y;
    for (int k = 0; k < kLanes; ++k) length[k] = std::max(std::sqrt(length[k]), 1e-6f);
    const Vec share = soft_limit(length, load(room.data() + i, lanes), 0.6f) / length;
    x *= share, y *= share;
    for (int k = 0; k < lanes; ++k) ways[2 * k] = x[k], ways[2 * k + 1] = y[k];
  }
}

void relax_edges(Packed<const std::int32_t, -1, 2> edges, Points directions,
                 Packed<const double, -1> spare, Packed<const double, -1> give, int rounds,
                 Packed<double, -1, 2> ways) {
  const std::size_t count = edges.shape(0);
  if (directions.shape(0) != count || spare.shape(0) != count || give.shape(0) != ways.shape(0) ||
      std::any_of(edges.data(), edges.data() + edges.size(),
                  [&](std::size_t point) { return point >= ways.shape(0); })) {
    throw std::invalid_argument("the edges do not fit the points");
  }
  std::vector<std::pair<std::size_t, double>> short_edges;
  for (int round = 0; round < rounds; ++round) {
    short_edges.clear();
    for (std::size_t e = 0; e < count; ++e) {
      const double *start = &ways(edges(e, 0), 0), *end = &ways(edges(e, 1), 0);
      const double lack = (start[0] - end[0]) * directions(e, 0) +
                          (start[1] - end[1]) * directions(e, 1) - spare(e);
      if (lack > 0) short_edges.emplace_back(e, lack);
    }
    if (short_edges.empty()) return;
    for (const auto& [e, lack] : short_edges) {
      for (int axis = 0; axis < 2; ++axis) {
        ways(edges(e, 0), axis) -= directions(e, axis) * lack * give(edges(e, 0));
        ways(edges(e, 1), axis) += directions(e, axis) * lack * give(edges(e, 1));
      }
    }
  }
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  m.def("relief_flow", relief_flow, "feet"_a, "above"_a, "slices"_a, "top"_a, "left"_a, "slant"_a,
        "weight"_a, "cell"_a, "out"_a.noconvert(), unlocked);
  m.def("hold_flow", hold_flow, "directions"_a, "walls"_a, "room"_a, "flow"_a.noconvert());
  m.def("relax_edges", relax_edges, "edges"_a, "directions"_a, "spare"_a, "give"_a, "rounds"_a,
        "ways"_a.noconvert());
});

}  // namespace
}  // namespace voxwarp::raster
