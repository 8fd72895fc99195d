// What filling a hole in a picture needs. `ops/arrays/raster.py` describes the arguments.
#include "raster/arrays.h"
#include "raster/plane.h"

namespace voxwarp::raster {
namespace {

// As OpenCV's pyrDown.
Plane halved(const Plane& plane) {
  const Plane smooth = plane.blurred({1 / 16.0f, 4 / 16.0f, 6 / 16.0f, 4 / 16.0f, 1 / 16.0f});
  Plane half((plane.height + 1) / 2, (plane.width + 1) / 2);
  for (int y = 0; y < half.height; ++y) {
    for (int x = 0; x < half.width; ++x) half.row(y)[x] = smooth.row(2 * y)[2 * x];
  }
  return half;
}

// Adds to `fine` a doubled `coarse`, as from OpenCV's pyrUp, as far as `weight` falls short of 1.
void fill_from(const Plane& coarse, const Plane& weight, const Plane& fine) {
  const int width = coarse.width;
  std::vector<float> line(width + 2);
  for (int y = 0; y < fine.height; ++y) {
    const float *before = coarse.row(mirrored(y / 2 - 1, coarse.height)), *at = coarse.row(y / 2);
    const float* after = coarse.row(std::min(y / 2 + 1, coarse.height - 1));
    for (int x = 0; x < width; ++x) {
      line[x + 1] = y % 2 ? (at[x] + after[x]) / 2 : (before[x] + 6 * at[x] + after[x]) / 8;
    }
    line[0] = line[mirrored(-1, width) + 1], line[width + 1] = line[width];
    for (int x = 0; x < fine.width; ++x) {
      const float* near = &line[x / 2];
      const float value = x % 2 ? (near[1] + near[2]) / 2 : (near[0] + 6 * near[1] + near[2]) / 8;
      fine.row(y)[x] += value * (1 - weight.row(y)[x]);
    }
  }
}

// The layers come multiplied by the weight.
void push_pull(const std::vector<Plane>& layers, const Plane& weight) {
  if (weight.size() == 1) {
    for (const Plane& layer : layers) *layer.data() /= std::max(weight[0], 1e-12f);
    return;
  }
  const Plane half = halved(weight);
  const auto gained = [&](const Plane& plane) {
    return Plane(half.height, half.width,
                 [&](i64 i) { return plane[i] / std::max(half[i], 0.5f); });
  };
  std::vector<Plane> coarse;
  for (const Plane& layer : layers) coarse.push_back(gained(halved(layer)));
  push_pull(coarse, gained(half));
  for (std::size_t c = 0; c < layers.size(); ++c) fill_from(coarse[c], weight, layers[c]);
}

void diffuse(Field known, Packed<float, -1, -1, -1> values) {
  check_same_size(values, known);
  if (!values.size()) return;
  const int height = values.shape(0), width = values.shape(1), channels = values.shape(2);
  const Plane weight(height, width, [&](i64 i) { return known.data()[i]; });
  std::vector<Plane> layers;
  for (int c = 0; c < channels; ++c) {
    layers.emplace_back(height, width,
                        [&](i64 i) { return values.data()[i * channels + c] * weight[i]; });
  }
  push_pull(layers, weight);
  for (int c = 0; c < channels; ++c) {
    for (i64 i = 0; i < weight.size(); ++i) values.data()[i * channels + c] = layers[c][i];
  }
}

void match_patch(Packed<const float, -1, -1, 3> area, Packed<const float, -1, -1, 3> patch,
                 Field weight, Packed<const bool, -1, -1> wanted, Packed<float, -1, -1> out) {
  check_same_size(patch, weight);
  check_same_size(out, wanted);
  const int rows = patch.shape(0), columns = patch.shape(1), width = out.shape(1);
  if (out.shape(0) + rows != area.shape(0) + 1 || out.shape(1) + columns != area.shape(1) + 1) {
    throw std::invalid_argument("out must have a value for each place of the patch");
  }
  // The channels lie apart, in rows that are long enough for whole vectors.
  constexpr int kRun = 2 * kLanes;
  const i64 line = area.shape(1) + kRun;
  std::vector<float> planes(area.shape(0) * 3 * line);
  for (std::size_t y = 0; y < area.shape(0); ++y) {
    for (std::size_t x = 0; x < area.shape(1); ++x) {
      for (int c = 0; c < 3; ++c) planes[(3 * y + c) * line + x] = area(y, x, c);
    }
  }
  std::fill_n(out.data(), out.size(), HUGE_VALF);
  for (std::size_t y = 0; y < out.shape(0); ++y) {
    for (int x = 0; x < width; ++x) {
      if (!wanted(y, x)) continue;
      Vec sums[2] = {};
      for (int j = 0; j < rows; ++j) {
        const float* from = &planes[3 * (y + j) * line + x];
        for (int i = 0; i < columns; ++i) {
          for (int v = 0; v < 2; ++v) {
            const auto apart = [&](int c) {
              return load(from + c * line + i + v * kLanes) - patch(j, i, c);
            };
            sums[v] +=
                weight(j, i) * (apart(0) * apart(0) + apart(1) * apart(1) + apart(2) * apart(2));
          }
        }
      }
      for (int k = 0; k < std::min(kRun, width - x); ++k) {
        if (wanted(y, x + k)) out(y, x + k) = sums[k / kLanes][k % kLanes];
      }
      x += kRun - 1;
    }
  }
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  m.def("diffuse", diffuse, "known"_a, "values"_a.noconvert(), unlocked);
  m.def("match_patch", match_patch, "area"_a, "patch"_a, "weight"_a, "wanted"_a,
        "out"_a.noconvert(), unlocked);
});

}  // namespace
}  // namespace voxwarp::raster
