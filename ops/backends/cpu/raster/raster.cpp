// Triangles and flow fields applied to 8-bit RGBA pictures. Pixel centres are whole coordinates.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <vector>

#include "core/pool.h"
#include "raster/arrays.h"

namespace voxwarp::raster {
namespace {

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
  const double scale = 1 / area, slopes[3] = {cy * scale, -by * scale, (by - cy) * scale};
  // The corners' shares at column 0 of the first row, and their change from row to row.
  const double dx = -a[0], dy = first - a[1],
               rises[3] = {-cx * scale, bx * scale, (cx - bx) * scale};
  double shares[3] = {(dx * cy - dy * cx) * scale, (bx * dy - by * dx) * scale, 0};
  shares[2] = 1 - shares[0] - shares[1];
  // Each edge bounds the rows on the left or on the right, where its share falls to 0.
  double lefts[3], rights[3], moves[3];
  for (int k = 0; k < 3; ++k) {
    const double run = slopes[k] ? -1 / slopes[k] : 0, column = (shares[k] + slack) * run;
    lefts[k] = slopes[k] > 0 ? column : -HUGE_VAL, rights[k] = slopes[k] < 0 ? column : HUGE_VAL;
    moves[k] = rises[k] * run;
  }
  for (i64 y = i64(first), end = i64(last); y <= end; ++y) {
    const double row = y - first;
    double left = 0, right = width - 1;
    for (int k = 0; k < 3; ++k) {
      left = std::max(left, lefts[k] + row * moves[k]);
      right = std::min(right, rights[k] + row * moves[k]);
    }
    if (left > right) continue;
    const i64 x = i64(std::ceil(left));
    visit(Span{x, y, i64(right) + 1 - x, shares[0] + row * rises[0] + x * slopes[0],
               shares[1] + row * rises[1] + x * slopes[1], slopes[0], slopes[1]});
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

// `sample` comes by value: for all the compiler knows, a store of bytes could change it.
template <int kChannels, class Sample>
VOXWARP_INLINE void draw_row(const Sample sample, int count, float x, float y, float dx, float dy,
                             u8* to) {
  for (int first = 0; first < count; first += kLanes) {
    const Vec steps = to_float(lane_numbers() + first);
    const Ints xs = fixed(x + steps * dx), ys = fixed(y + steps * dy);
    for (int i = 0, end = std::min(kLanes, count - first); i < end; ++i, to += kChannels) {
      if constexpr (kChannels == 1) {
        *to = sample(xs[i], ys[i]);
      } else {
        write(to, sample(xs[i], ys[i]), 4);
      }
    }
  }
}

template <int kChannels, class Sample>
void draw_mesh(Packed<const u8, -1, -1, kChannels> image, Points source, Points target,
               Triangles triangles, Packed<u8, -1, -1, kChannels> out) {
  check_corners(triangles, std::min(source.shape(0), target.shape(0)));
  const Sample sample(image.data(), image.shape(0), image.shape(1));
  const i64 width = out.shape(1);
  parallel_ranges(out.shape(0), 256, [&](i64 top, i64 bottom) {
    for (std::size_t t = 0; t < triangles.shape(0); ++t) {
      const std::int32_t* corners = &triangles(t, 0);
      const double *a = &source(corners[0], 0), *b = &source(corners[1], 0),
                   *c = &source(corners[2], 0);
      const double ax = a[0], ay = a[1];
      const double bx = b[0] - ax, by = b[1] - ay, cx = c[0] - ax, cy = c[1] - ay;
      scan(target, corners, top, bottom, width, [&](const Span& span) {
        const float x = ax + span.b * bx + span.c * cx, dx = span.b_step * bx + span.c_step * cx;
        const float y = ay + span.b * by + span.c * cy, dy = span.b_step * by + span.c_step * cy;
        draw_row<kChannels>(sample, span.count, x, y, dx, dy, &out(span.y, span.x, 0));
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
// `xs`, `ys` and `to` are long enough for whole vectors.
void warp_row(const Sampler sample, int y, int width, const int* xs, const int* ys, const u8* here,
              const u8* back, std::uint32_t* to) {
  for (int first = 0; first < width; first += kLanes) {
    const int end = std::min(first + kLanes, width);
    Ints across, down, own{};
    std::memcpy(&across, xs + first, sizeof across);
    std::memcpy(&down, ys + first, sizeof down);
    const Ints still = (across == (lane_numbers() + first) * kFractions) & (down == y * kFractions);
    if (end - first == kLanes && all(still)) {
      std::memcpy(&own, here + 4 * first, sizeof own);
      const bool opaque = !back || all(own >> 24 == -1);
      if (opaque || all(own >> 24 == 0)) {
        std::memcpy(to + first, (opaque ? here : back) + 4 * first, sizeof own);
        continue;
      }
    }
    const Ints taps = sample.first_taps(across, down);
    for (int x = first; x < end; ++x) {
      const int tap = taps[x - first];
      if (back && tap >= 0 && sample.is_clear(sample.pixel(tap))) {
        std::memcpy(to + x, back + 4 * x, 4);
        continue;
      }
      const Colour colour =
          tap < 0 ? sample(xs[x], ys[x]) : sample.from_tap(sample.pixel(tap), xs[x], ys[x]);
      std::uint32_t levels = packed(colour);
      if (back && colour[3] < 254.99f) {
        const Colour under = read(back + 4 * x);
        const float opacity = std::max(colour[3], 0.0f) * (1 / 255.0f);
        levels = packed(under + opacity * (Colour{colour[0], colour[1], colour[2], 255} - under));
      }
      to[x] = levels;
    }
  }
}

void store_row(const std::uint32_t* from, i64 width, i64 channels, i64 step, u8* to) {
  i64 x = 0;
#if defined(__SSSE3__)
  const __m128i colours = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
  for (; step == 3 && x + 6 <= width; x += 4) {
    const __m128i four = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + x));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 3 * x), _mm_shuffle_epi8(four, colours));
  }
#endif
  for (; x < width; ++x) copy(to + x * step, reinterpret_cast<const u8*>(from + x), channels);
}

void warp_image(Rgba image, Packed<const float, -1, -1, 2> flow,
                nb::ndarray<u8, nb::ndim<3>, nb::device::cpu> out, std::optional<Rgba> behind) {
  const i64 height = image.shape(0), width = image.shape(1), channels = out.shape(2);
  check_same_size(image, out, behind.value_or(image));
  if ((channels != 3 && channels != 4) || out.stride(2) != 1) {
    throw std::invalid_argument("out must have 3 or 4 channels, side by side");
  }
  if (!flow.size()) throw std::invalid_argument("the flow is empty");
  const Sampler sample(image.data(), image.shape(0), image.shape(1));
  // The flow's rows are stretched to the full width once; x and y lie apart, to be vectorised.
  const i64 rows = flow.shape(0);
  std::vector<float> stretched(rows * 2 * width);
  std::vector<Place> columns(width);
  for (i64 x = 0; x < width; ++x) columns[x] = locate(x, width, flow.shape(1));
  for (i64 i = 0; i < rows * 2; ++i) {
    const float* ways = &flow(i / 2, 0, i % 2);
    for (i64 x = 0; x < width; ++x) {
      const float before = ways[2 * columns[x].before], after = ways[2 * columns[x].after];
      stretched[i * width + x] = before + columns[x].share * (after - before);
    }
  }
  parallel_ranges(height, 65536 / width + 1, [&](i64 top, i64 bottom) {
    const int count = width;
    std::vector<int> xs(count + kLanes), ys(count + kLanes);
    std::vector<std::uint32_t> pixels(count + kLanes);
    for (i64 y = top; y < bottom; ++y) {
      const Place row = locate(y, height, rows);
      const float *upper = &stretched[row.before * 2 * width],
                  *lower = &stretched[row.after * 2 * width];
      for (int x = 0; x < count; ++x) {
        xs[x] = fixed(x + (upper[x] + row.share * (lower[x] - upper[x])));
        ys[x] = fixed(y + (upper[count + x] + row.share * (lower[count + x] - upper[count + x])));
      }
      const u8* back = behind ? &(*behind)(y, 0, 0) : nullptr;
      warp_row(sample, y, count, xs.data(), ys.data(), &image(y, 0, 0), back, pixels.data());
      store_row(pixels.data(), width, channels, out.stride(1), out.data() + y * out.stride(0));
    }
  });
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  m.def("rasterize", rasterize, "points"_a, "values"_a, "triangles"_a, "out"_a.noconvert(),
        unlocked);
  m.def("draw_mesh", draw_mesh<4, Sampler>, "image"_a, "source"_a, "target"_a, "triangles"_a,
        "out"_a.noconvert(), unlocked);
  m.def("draw_grey_mesh", draw_mesh<1, GreySampler>, "image"_a, "source"_a, "target"_a,
        "triangles"_a, "out"_a.noconvert(), unlocked);
  m.def("warp_image", warp_image, "image"_a, "flow"_a, "out"_a.noconvert(), "behind"_a.none(),
        unlocked);
});

}  // namespace
}  // namespace voxwarp::raster
