// Triangles and flow fields applied to 8-bit RGBA pictures. Pixel centres are whole coordinates.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <vector>

#include "core/bindings.h"
#include "core/pool.h"
#include "core/simd.h"

namespace voxwarp {
namespace {

using u8 = std::uint8_t;
template <class T, int... Shape>
using Packed = nb::ndarray<T, nb::shape<Shape...>, nb::c_contig, nb::device::cpu>;
using Rgba = Packed<const u8, -1, -1, 4>;
using Points = Packed<const double, -1, 2>;
using Triangles = Packed<const std::int32_t, -1, 3>;

// A pixel's four channels.
using Colour = float __attribute__((vector_size(16)));
using Channels = std::int32_t __attribute__((vector_size(16)));

VOXWARP_INLINE Colour read(const u8* p) {
#if defined(__SSE4_1__)
  std::int32_t bytes;
  std::memcpy(&bytes, p, 4);
  return _mm_cvtepi32_ps(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes)));
#else
  return __builtin_convertvector((Channels{p[0], p[1], p[2], p[3]}), Colour);
#endif
}

VOXWARP_INLINE void write(u8* p, Colour colour, i64 channels) {
  colour = colour < 0 ? Colour{} : colour > 255 ? Colour{} + 255 : colour;
  const Channels levels = __builtin_convertvector(colour + 0.5f, Channels);
  p[0] = levels[0], p[1] = levels[1], p[2] = levels[2];
  if (channels == 4) p[3] = levels[3];
}

// Catmull-Rom interpolation, with the picture's outer pixels repeated beyond it.
class Sampler {
 public:
  explicit Sampler(const Rgba& image)
      : data_(image.data()), height_(image.shape(0)), width_(image.shape(1)) {
    if (!height_ || !width_) throw std::invalid_argument("the picture is empty");
  }

  VOXWARP_INLINE Colour operator()(float x, float y) const {
    if (!(x >= 1 && y >= 1 && x < width_ - 2 && y < height_ - 2)) return near_edge(x, y);
    const i64 left = i64(x), top = i64(y);
    const Colour across = weights(x - left), down = weights(y - top);
    const u8* row = data_ + ((top - 1) * width_ + left - 1) * 4;
#if defined(__AVX2__)
    __m256 first{}, second{};
    for (int j = 0; j < 4; ++j, row += width_ * 4) {
      first += down[j] * two_pixels(row), second += down[j] * two_pixels(row + 8);
    }
    return across[0] * _mm256_castps256_ps128(first) + across[1] * _mm256_extractf128_ps(first, 1) +
           across[2] * _mm256_castps256_ps128(second) +
           across[3] * _mm256_extractf128_ps(second, 1);
#else
    Colour sum{};
    for (int j = 0; j < 4; ++j, row += width_ * 4) {
      sum += down[j] * (across[0] * read(row) + across[1] * read(row + 4) +
                        across[2] * read(row + 8) + across[3] * read(row + 12));
    }
    return sum;
#endif
  }

 private:
#if defined(__AVX2__)
  static VOXWARP_INLINE __m256 two_pixels(const u8* p) {
    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(p));
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes));
  }
#endif

  static VOXWARP_INLINE Colour weights(float t) {
    const Colour cubic{-0.5f, 1.5f, -1.5f, 0.5f}, square{1, -2.5f, 2, -0.5f};
    return ((cubic * t + square) * t + Colour{-0.5f, 0, 0.5f, 0}) * t + Colour{0, 1, 0, 0};
  }

  Colour near_edge(float x, float y) const {
    if (!(std::abs(x) < 1e9f && std::abs(y) < 1e9f)) return Colour{};
    const i64 left = i64(std::floor(x)), top = i64(std::floor(y));
    const Colour across = weights(x - left), down = weights(y - top);
    i64 columns[4];
    for (int i = 0; i < 4; ++i) columns[i] = std::clamp<i64>(left - 1 + i, 0, width_ - 1) * 4;
    Colour sum{};
    for (int j = 0; j < 4; ++j) {
      const u8* row = data_ + std::clamp<i64>(top - 1 + j, 0, height_ - 1) * width_ * 4;
      for (int i = 0; i < 4; ++i) sum += down[j] * across[i] * read(row + columns[i]);
    }
    return sum;
  }

  const u8* data_;
  i64 height_, width_;
};

void check_corners(const Triangles& triangles, std::size_t points) {
  for (std::size_t i = 0; i < triangles.size(); ++i) {
    if (triangles.data()[i] < 0 || std::size_t(triangles.data()[i]) >= points) {
      throw std::invalid_argument("a triangle names a point that does not exist");
    }
  }
}

// Calls visit(x, y, b, c) for the pixels of rows [top, bottom) that a triangle covers, edges
// included. b and c are the shares of its second and third corners.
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
    for (i64 x = i64(std::ceil(left)); x <= right; ++x) {
      visit(x, y, shares[0] + x * slopes[0], shares[1] + x * slopes[1]);
    }
  }
}

void rasterize(Points points, Packed<const double, -1> values, Triangles triangles,
               Packed<float, -1, -1> out) {
  check_corners(triangles, std::min(points.shape(0), values.shape(0)));
  for (std::size_t t = 0; t < triangles.shape(0); ++t) {
    const std::int32_t* corners = &triangles(t, 0);
    const double a = values(corners[0]), b = values(corners[1]) - a, c = values(corners[2]) - a;
    scan(points, corners, 0, out.shape(0), out.shape(1), [&](i64 x, i64 y, double u, double v) {
      out(y, x) = std::max(out(y, x), float(a + u * b + v * c));
    });
  }
}

void draw_mesh(Rgba image, Points source, Points target, Triangles triangles,
               Packed<u8, -1, -1, 4> out) {
  check_corners(triangles, std::min(source.shape(0), target.shape(0)));
  const Sampler sample(image);
  const i64 width = out.shape(1);
  u8* const pixels = out.data();
  parallel_ranges(out.shape(0), 128, [&](i64 top, i64 bottom) {
    for (std::size_t t = 0; t < triangles.shape(0); ++t) {
      const std::int32_t* corners = &triangles(t, 0);
      const double *a = &source(corners[0], 0), *b = &source(corners[1], 0),
                   *c = &source(corners[2], 0);
      const double ax = a[0], ay = a[1];
      const double bx = b[0] - ax, by = b[1] - ay, cx = c[0] - ax, cy = c[1] - ay;
      scan(target, corners, top, bottom, width, [=](i64 x, i64 y, double u, double v) {
        write(pixels + (y * width + x) * 4, sample(ax + u * bx + v * cx, ay + u * by + v * cy), 4);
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
  const Sampler sample(image);
  const i64 cells = flow.shape(1), step = out.stride(1);
  std::vector<Place> columns(width);
  for (i64 x = 0; x < width; ++x) columns[x] = locate(x, width, cells);

  parallel_ranges(height, 65536 / width + 1, [&](i64 top, i64 bottom) {
    std::vector<float> ways(2 * cells);
    for (i64 y = top; y < bottom; ++y) {
      const auto row = locate(y, height, flow.shape(0));
      const float *upper = &flow(row.before, 0, 0), *lower = &flow(row.after, 0, 0);
      for (i64 i = 0; i < 2 * cells; ++i) ways[i] = upper[i] + row.share * (lower[i] - upper[i]);
      const u8 *here = &image(y, 0, 0), *back = behind ? &(*behind)(y, 0, 0) : nullptr;
      u8* to = out.data() + y * out.stride(0);
      for (i64 x = 0; x < width; ++x, to += step) {
        const float *a = &ways[2 * columns[x].before], *b = &ways[2 * columns[x].after];
        const float dx = a[0] + columns[x].share * (b[0] - a[0]);
        const float dy = a[1] + columns[x].share * (b[1] - a[1]);
        Colour colour = dx == 0 && dy == 0 ? read(here + 4 * x) : sample(x + dx, y + dy);
        if (back) {
          const Colour under = read(back + 4 * x);
          const float opacity = std::clamp(colour[3] * (1 / 255.0f), 0.0f, 1.0f);
          colour[3] = 255;
          colour = under + opacity * (colour - under);
        }
        write(to, colour, channels);
      }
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
}  // namespace voxwarp
