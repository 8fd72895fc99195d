// From 8-bit RGB or RGBA pictures to the 4:2:0 planes that video codecs take.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "core/bindings.h"
#include "raster/sampler.h"

namespace voxwarp::raster {
namespace {

using Picture = nb::ndarray<const u8, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Plane = nb::ndarray<u8, nb::ndim<2>, nb::device::cpu>;
using Matrix = nb::ndarray<const float, nb::shape<3, 4>, nb::c_contig, nb::device::cpu>;

// Pictures are compared and converted in runs of this many pixels. It is even.
constexpr int kRun = 64;

struct Weights {
  float red, green, blue, offset;

  // The result stays in 32 bits until a loop of its own narrows it, which vectorises best.
  VOXWARP_INLINE int operator()(int r, int g, int b) const {
    return std::clamp(int(red * r + green * g + blue * b + offset), 0, 255);
  }
};

// Two rows of one run, each pixel a little-endian word. The loops have a fixed length and touch
// only these arrays, so that every compiler vectorises them.
struct Run {
  std::uint32_t pixels[2][kRun];
  int luma[2][kRun], blue[kRun / 2], red[kRun / 2];

  // No byte past the last pixel is read. An odd last pixel is repeated.
  void load(int row, const u8* from, i64 count, i64 channels) {
    std::uint32_t* to = pixels[row];
    VOXWARP_UNROLL
    for (i64 x = 0; x < count - 1; ++x) std::memcpy(to + x, from + x * channels, 4);
    std::memcpy(to + count - 1, from + (count - 1) * channels, 3);
    if (count % 2) to[count] = to[count - 1];
  }

  // The chroma's weights are for the sum of four pixels.
  void convert(const Weights y, const Weights cb, const Weights cr) {
    for (int row = 0; row < 2; ++row) {
      for (int x = 0; x < kRun; ++x) {
        const std::uint32_t p = pixels[row][x];
        luma[row][x] = y(p & 255, p >> 8 & 255, p >> 16 & 255);
      }
    }
    for (int x = 0; x < kRun / 2; ++x) {
      const auto sum = [&](std::uint32_t mask) {
        return (pixels[0][2 * x] & mask) + (pixels[0][2 * x + 1] & mask) +
               (pixels[1][2 * x] & mask) + (pixels[1][2 * x + 1] & mask);
      };
      const std::uint32_t red_blue = sum(0xff00ff), green = sum(0xff00) >> 8;
      blue[x] = cb(red_blue & 0xffff, green, red_blue >> 16);
      red[x] = cr(red_blue & 0xffff, green, red_blue >> 16);
    }
  }
};

void check_plane(const Plane& plane, i64 least_rows, i64 least_columns) {
  if (i64(plane.shape(0)) < least_rows || i64(plane.shape(1)) < least_columns ||
      (plane.shape(1) > 1 && plane.stride(1) != 1)) {
    throw std::invalid_argument("a plane is too small, or its pixels are not side by side");
  }
}

void update_yuv(Picture image, std::optional<Picture> last, Matrix matrix, Plane luma, Plane blue,
                Plane red) {
  const i64 height = image.shape(0), width = image.shape(1), channels = image.shape(2);
  if (channels != 3 && channels != 4) throw std::invalid_argument("3 or 4 channels are needed");
  if (last && !std::equal(image.shape_ptr(), image.shape_ptr() + 3, last->shape_ptr())) {
    throw std::invalid_argument("the pictures differ in size");
  }
  check_plane(luma, height, width);
  for (const Plane* plane : {&blue, &red}) check_plane(*plane, (height + 1) / 2, (width + 1) / 2);
  const auto weights = [&](int i, float share) {
    return Weights{share * matrix(i, 0), share * matrix(i, 1), share * matrix(i, 2),
                   matrix(i, 3) + 0.5f};
  };
  Run run{};
  for (i64 y = 0; y < height; y += 2) {
    for (i64 x = 0; x < width; x += kRun) {
      const i64 count = std::min<i64>(kRun, width - x), bytes = count * channels;
      const i64 starts[2] = {(y * width + x) * channels,
                             (std::min(y + 1, height - 1) * width + x) * channels};
      const auto same = [&](i64 at) {
        return !std::memcmp(image.data() + at, last->data() + at, bytes);
      };
      if (last && same(starts[0]) && same(starts[1])) continue;
      for (int row = 0; row < 2; ++row) run.load(row, image.data() + starts[row], count, channels);
      run.convert(weights(0, 1), weights(1, 0.25f), weights(2, 0.25f));
      const i64 columns = std::min<i64>(round_up(count, 2), luma.shape(1) - x);
      for (int row = 0; row < 2 && y + row < i64(luma.shape(0)); ++row) {
        std::copy_n(run.luma[row], columns, &luma(y + row, x));
      }
      std::copy_n(run.blue, ceil_div(count, 2), &blue(y / 2, x / 2));
      std::copy_n(run.red, ceil_div(count, 2), &red(y / 2, x / 2));
    }
  }
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  m.def("update_yuv", update_yuv, "image"_a, "last"_a.none(), "matrix"_a, "luma"_a.noconvert(),
        "blue"_a.noconvert(), "red"_a.noconvert(), nb::call_guard<nb::gil_scoped_release>());
});

}  // namespace
}  // namespace voxwarp::raster
