// The optical flow that steadies a driver's landmarks. `ops/arrays/faces.py` describes the
// arguments.
#include "raster/arrays.h"
#include "raster/plane.h"

namespace voxwarp::raster {
namespace {

void copy_to(const Plane& plane, float* to) { std::copy_n(plane.data(), plane.size(), to); }

void fine_detail(Grey grey, Field mask, Field coverage, Packed<float, -1, -1> out) {
  check_same_size(out, grey, mask, coverage);
  const int height = out.shape(0), width = out.shape(1);
  const u8* levels = grey.data();
  const float *known = mask.data(), *covered = coverage.data();
  const Plane masked(height, width, [&](i64 i) { return levels[i] * known[i]; });
  const Plane shading = masked.blurred(gaussian(25, 3));
  const Plane rest(height, width,
                   [&](i64 i) { return masked[i] - shading[i] / covered[i] * known[i]; });
  copy_to(rest.blurred(gaussian(5, 0.8f)), out.data());
}

constexpr int kCell = 4;

void optical_flow(Field first, Field slope_x, Field slope_y, Field mask, Field picture,
                  float stiffness, float outlier, Packed<float, -1, -1, 2> out) {
  check_same_size(first, slope_x, slope_y, mask, picture);
  if (!out.size() || first.shape(0) != kCell * out.shape(0) ||
      first.shape(1) != kCell * out.shape(1)) {
    throw std::invalid_argument("out must have one cell for 4 by 4 pixels");
  }
  const int height = first.shape(0), width = first.shape(1);
  const float *before = first.data(), *now = picture.data(), *known = mask.data();
  const float *dx = slope_x.data(), *dy = slope_y.data();
  const auto each = [&](auto value) { return Plane(height, width, value); };
  const Taps around = gaussian(7, 1);
  const auto pooled = [&](auto value) {
    return each(value).template pooled<kCell>().blurred(around);
  };

  Plane across(out.shape(0), out.shape(1)), down(out.shape(0), out.shape(1));
  Plane error = each([&](i64 i) { return now[i] - before[i]; });
  Plane wanted = each([&](i64 i) { return -error[i]; });
  for (int round = 0; round < 2; ++round) {
    if (round) {
      const Plane u = across.enlarged(height, width), v = down.enlarged(height, width);
      for (i64 y = 0, i = 0; y < height; ++y) {
        for (int x = 0; x < width; ++x, ++i) {
          const float moved =
              known[i] ? sample_linear(now, height, width, x + u[i], y + v[i]) : now[i];
          error.data()[i] = moved - before[i];
        }
      }
      wanted = each([&](i64 i) { return dx[i] * u[i] + dy[i] * v[i] - error[i]; });
    }
    const Plane misfit = each([&](i64 i) { return error[i] * error[i]; }).blurred(box(5));
    const float doubt = 1 / (outlier * outlier);
    const Plane weight = each([&](i64 i) { return known[i] / (1 + misfit[i] * doubt); });
    const Plane xx = pooled([&](i64 i) { return weight[i] * dx[i] * dx[i]; });
    const Plane xy = pooled([&](i64 i) { return weight[i] * dx[i] * dy[i]; });
    const Plane yy = pooled([&](i64 i) { return weight[i] * dy[i] * dy[i]; });
    const Plane x = pooled([&](i64 i) { return weight[i] * dx[i] * wanted[i]; });
    const Plane y = pooled([&](i64 i) { return weight[i] * dy[i] * wanted[i]; });
    for (i64 i = 0; i < across.size(); ++i) {
      const float a = xx[i] + stiffness, b = xy[i], c = yy[i] + stiffness;
      across.data()[i] = (c * x[i] - b * y[i]) / (a * c - b * b);
      down.data()[i] = (a * y[i] - b * x[i]) / (a * c - b * b);
    }
  }
  for (i64 i = 0; i < across.size(); ++i) {
    out.data()[2 * i] = across[i], out.data()[2 * i + 1] = down[i];
  }
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  m.def("fine_detail", fine_detail, "grey"_a, "mask"_a, "coverage"_a, "out"_a.noconvert(),
        unlocked);
  m.def("optical_flow", optical_flow, "first"_a, "slope_x"_a, "slope_y"_a, "mask"_a, "picture"_a,
        "stiffness"_a, "outlier"_a, "out"_a.noconvert(), unlocked);
});

}  // namespace
}  // namespace voxwarp::raster
