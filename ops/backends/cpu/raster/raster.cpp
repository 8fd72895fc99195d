// Triangles and flow fields applied to 8-bit RGBA pictures. Pixel centres are whole coordinates.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <vector>

#include "core/bindings.h"
#include "core/pool.h"
#include "raster/sampler.h"

namespace voxwarp::raster {
namespace {

template <class T, int... Shape>
using Packed = nb::ndarray<T, nb::shape<Shape...>, nb::c_contig, nb::device::cpu>;
using Rgba = Packed<const u8, -1, -1, 4>;
using Points = Packed<const double, -1, 2>;
using Triangles = Packed<const std::int32_t, -1, 3>;

void check_corners(const Triangles& triangles, std::size_t points) {
  for (std::size_t i = 0; i < triangles.size(); ++i) {
    if (triangles.data()[i] < 0 || std::size_t(triangles.data()[i]) >= points) {
      throw std::invalid_argument("a triangle names a point that does not exist");
    }
  }
}

// Pixels of one row. b and c are the shares of a triangle's second and third corners at the first.
struct Span {
  i64 x, y, count;
  double b, c, b_step, c_step;
};

// Calls visit(span) for what a triangle covers of rows [top, bottom), edges included.
template <class Visit>
void scan(const Points& points, const std::int32_t* corners, i64 top, i64 bottom, i64 width,
          Visit visit) {
  const double *a = &points(corners[0], 0), *b = &points(corners[1], 0),
               *c = &points(corners[2], 0);
  const double bx = b[0] - a[0], by = b[1] - a[1], cx = c[0] - a[0], cy = c[1] - a[1];
  const double area = bx * cy - by * cx, slack = 1e-9;
  if (!std::isfinite(area) || std::abs(area) < slack) return;
  const double first = std::max<double>(top, std::ceil(std::min({a[1], b[1], c[1]}) - slack));
  const double last = std::min<double>(bottom - 1, std::max({a[1], b[1], c[1]}) + slack);
  if (first > last) return;
  const double slopes[3] = {cy / area, -by / area, (by - cy) / area};
  for (i64 y = i64(first); y <= last; ++y) {
    const double dx = -a[0], dy = y - a[1];
    double shares[3] = {(dx * cy - dy * cx) / area, (bx * dy - by * dx) / area, 0};
    shares[2] = 1 - shares[0] - shares[1];
    double left = 0, right = width - 1;
    for (int k = 0; k < 3; ++k) {
      if (slopes[k] > 0) left = std::max(left, -(shares[k] + slack) / slopes[k]);
      if (slopes[k] < 0) right = std::min(right, -(shares[k] + slack) / slopes[k]);
    }
    if (left > right) continue;
    const i64 x = i64(std::ceil(left));
    visit(Span{x, y, i64(right) + 1 - x, shares[0] + x * slopes[0], shares[1] + x * slopes[1],
               slopes[0], slopes[1]});
  }
}

void rasterize(Points points, Packed<const double, -1> values, Triangles triangles,
               Packed<float, -1, -1> out) {
  check_corners(triangles, std::min(points.shape(0), values.shape(0)));
  for (std::size_t t = 0; t < triangles.shape(0); ++t) {
    const std::int32_t* corners = &triangles(t, 0);
    const double a = values(corners[0]), b = values(corners[1]) - a, c = values(corners[2]) - a;
    scan(points, corners, 0, out.shape(0), out.shape(1), [&](const Span& span) {
      const double first = a + span.b * b + span.c * c, step = span.b_step * b + span.c_step * c;
      for (i64 i = 0; i < span.count; ++i) {
        out(span.y, span.x + i) = std::max(out(span.y, span.x + i), float(first + i * step));
      }
    });
  }
}

void draw_row(const Sampler sample, int count, const int* xs, const int* ys, u8* to) {
  for (int i = 0; i < count; ++i, to += 4) write(to, sample(xs[i], ys[i]), 4);
}

void draw_mesh(Rgba image, Points source, Points target, Triangles triangles,
               Packed<u8, -1, -1, 4> out) {
  check_corners(triangles, std::min(source.shape(0), target.shape(0)));
  const Sampler sample(image.data(), image.shape(0), image.shape(1));
  const i64 width = out.shape(1);
  parallel_ranges(out.shape(0), 128, [&](i64 top, i64 bottom) {
    std::vector<int> xs(width), ys(width);
    for (std::size_t t = 0; t < triangles.shape(0); ++t) {
      const std::int32_t* corners = &triangles(t, 0);
      const double *a = &source(corners[0], 0), *b = &source(corners[1], 0),
                   *c = &source(corners[2], 0);
      const double ax = a[0], ay = a[1];
      const double bx = b[0] - ax, by = b[1] - ay, cx = c[0] - ax, cy = c[1] - ay;
      scan(target, corners, top, bottom, width, [&](const Span& span) {
        const float x = ax + span.b * bx + span.c * cx, dx = span.b_step * bx + span.c_step * cx;
        const float y = ay + span.b * by + span.c * cy, dy = span.b_step * by + span.c_step * cy;
        const int count = span.count;
        for (int i = 0; i < count; ++i) xs[i] = fixed(x + i * dx), ys[i] = fixed(y + i * dy);
        draw_row(sample, count, xs.data(), ys.data(), &out(span.y, span.x, 0));
      });
    }
  });
}

struct Place {
  i64 before, after;
  float share;
};

// Where one of `size` pixels falls among `cells` samples whose ends lie on the outer pixels.
Place locate(i64 pixel, i64 size, i64 cells) {
  const double place = double(pixel) * (cells - 1) / std::max<i64>(size - 1, 1);
  return {i64(place), std::min(i64(place) + 1, cells - 1), float(place - i64(place))};
}

// Everything comes by value: for all the compiler knows, a store of bytes could change the rest.
template <int kChannels>
void warp_row(const Sampler sample, int y, int width, const int* xs, const int* ys, const u8* here,
              const u8* back, u8* to, i64 step) {
  for (int x = 0; x < width; ++x, here += 4, to += step) {
    if (xs[x] == x * kFractions && ys[x] == y * kFractions && (!back || here[3] == 255)) {
      copy(to, here, kChannels);
    } else if (back && sample.is_clear(xs[x], ys[x])) {
      copy(to, back + 4 * x, kChannels);
    } else {
      Colour colour = sample(xs[x], ys[x]);
      if (back && colour[3] < 254.99f) {
        const Colour under = read(back + 4 * x);
        const float opacity = std::max(colour[3], 0.0f) * (1 / 255.0f);
        colour = under + opacity * (Colour{colour[0], colour[1], colour[2], 255} - under);
      }
      write(to, colour, kChannels);
    }
  }
}

void warp_image(Rgba image, Packed<const float, -1, -1, 2> flow,
                nb::ndarray<u8, nb::ndim<3>, nb::device::cpu> out, std::optional<Rgba> behind) {
  const i64 height = image.shape(0), width = image.shape(1), channels = out.shape(2);
  const auto fits = [&](const auto& other) {
    return i64(other.shape(0)) == height && i64(other.shape(1)) == width;
  };
  if (!fits(out) || (behind && !fits(*behind))) {
    throw std::invalid_argument("the pictures differ in size");
  }
  if ((channels != 3 && channels != 4) || out.stride(2) != 1) {
    throw std::invalid_argument("out must have 3 or 4 channels, side by side");
  }
  if (!flow.size()) throw std::invalid_argument("the flow is empty");
  const Sampler sample(image.data(), image.shape(0), image.shape(1));
  // The flow's rows are stretched to the full width once; x and y lie apart, to be vectorised.
  const i64 rows = flow.shape(0);
  std::vector<float> stretched(rows * 2 * width);
  for (i64 x = 0; x < width; ++x) {
    const Place column = locate(x, width, flow.shape(1));
    for (i64 i = 0; i < rows * 2; ++i) {
      const float before = flow(i / 2, column.before, i % 2);
      stretched[i * width + x] =
          before + column.share * (flow(i / 2, column.after, i % 2) - before);
    }
  }
  parallel_ranges(height, 65536 / width + 1, [&](i64 top, i64 bottom) {
    const int count = width;
    std::vector<int> xs(count), ys(count);
    for (i64 y = top; y < bottom; ++y) {
      const Place row = locate(y, height, rows);
      const float *upper = &stretched[row.before * 2 * width],
                  *lower = &stretched[row.after * 2 * width];
      for (int x = 0; x < count; ++x) {
        xs[x] = fixed(x + (upper[x] + row.share * (lower[x] - upper[x])));
        ys[x] = fixed(y + (upper[count + x] + row.share * (lower[count + x] - upper[count + x])));
      }
      const u8* back = behind ? &(*behind)(y, 0, 0) : nullptr;
      (channels == 3 ? warp_row<3> : warp_row<4>)(sample, y, count, xs.data(), ys.data(),
                                                  &image(y, 0, 0), back,
                                                  out.data() + y * out.stride(0), out.stride(1));
    }
  });
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  m.def("rasterize", rasterize, "points"_a, "values"_a, "triangles"_a, "out"_a.noconvert(),
        unlocked);
  m.def("draw_mesh", draw_mesh, "image"_a, "source"_a, "target"_a, "triangles"_a,
        "out"_a.noconvert(), unlocked);
  m.def("warp_image", warp_image, "image"_a, "flow"_a, "out"_a.noconvert(), "behind"_a.none(),
        unlocked);
});

}  // namespace
}  // namespace voxwarp::raster
