// Small pictures of one float a pixel, and their filters. Borders are treated as OpenCV does.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "core/simd.h"

namespace voxwarp::raster {

// 0 at `start` and 1 at `end`, which may be the smaller, and flat beyond them.
VOXWARP_INLINE float ramp(float x, float start, float end) {
  const float t = std::min(std::max((x - start) * (1 / (end - start)), 0.0f), 1.0f);
  return t * t * (3 - 2 * t);
}

// Bilinear. The outer pixels repeat beyond the picture, and NaN counts as 0.
VOXWARP_INLINE float sample_linear(const float* data, int height, int width, float x, float y) {
  x = std::min(std::max(0.0f, x), float(width - 1));
  y = std::min(std::max(0.0f, y), float(height - 1));
  const int left = int(x), top = int(y), right = left + 1 < width;
  const float *upper = data + i64(top) * width + left, *lower = upper + (top + 1 < height) * width;
  const float above = upper[0] + (x - left) * (upper[right] - upper[0]);
  const float below = lower[0] + (x - left) * (lower[right] - lower[0]);
  return above + (y - top) * (below - above);
}

// Where one of `size` pixels falls among `cells` that cover the same length.
struct Between {
  int before, after;
  float share;

  Between(int pixel, int size, int cells) {
    const float place = std::clamp((pixel + 0.5f) * cells / size - 0.5f, 0.0f, cells - 1.0f);
    before = int(place), after = std::min(before + 1, cells - 1), share = place - before;
  }
};

using Taps = std::vector<float>;

inline Taps box(int count) { return Taps(count, 1.0f / count); }

inline Taps gaussian(int count, float sigma) {
  Taps taps(count);
  float sum = 0;
  for (int i = 0; i < count; ++i) {
    const float x = (i - count / 2) / sigma;
    sum += taps[i] = std::exp(-0.5f * x * x);
  }
  for (float& tap : taps) tap /= sum;
  return taps;
}

// Beyond its ends, a line of `size` pixels is mirrored about its outer ones.
inline int mirrored(int at, int size) {
  while (size > 1 && (at < 0 || at >= size)) at = at < 0 ? -at : 2 * size - 2 - at;
  return size > 1 ? at : 0;
}

class Plane {
 public:
  int height, width;

  // The values are not set.
  Plane(int rows, int columns)
      : height(rows), width(columns), values_(new float[i64(rows) * columns]) {}

  // Pixel i, counted along the rows, is value(i).
  template <class Value>
  Plane(int rows, int columns, Value value) : Plane(rows, columns) {
    float* __restrict to = data();
    for (i64 i = 0, count = size(); i < count; ++i) to[i] = value(i);
  }

  i64 size() const { return i64(height) * width; }
  float* data() const { return values_.get(); }
  float* row(int y) const { return data() + i64(y) * width; }
  float operator[](i64 i) const { return values_[i]; }

  // By an odd number of taps, down and across.
  Plane blurred(const Taps& taps) const {
    const int count = taps.size(), reach = count / 2;
    Plane result(height, width);
    std::vector<float> line(width + 2 * reach);
    std::vector<const float*> lines(count);
    float* middle = line.data() + reach;
    for (int y = 0; y < height; ++y) {
      for (int k = 0; k < count; ++k) lines[k] = row(mirrored(y + k - reach, height));
      add_up(lines, taps, middle);
      for (int k = 1; k <= reach; ++k) {
        middle[-k] = middle[mirrored(-k, width)];
        middle[width - 1 + k] = middle[mirrored(width - 1 + k, width)];
      }
      for (int k = 0; k < count; ++k) lines[k] = line.data() + k;
      add_up(lines, taps, result.row(y));
    }
    return result;
  }

  // The means of whole squares of pixels.
  template <int kSide>
  Plane pooled() const {
    Plane result(height / kSide, width / kSide);
    std::vector<float> line(width);
    std::vector<const float*> lines(kSide);
    const Taps taps(kSide, 1.0f / (kSide * kSide));
    for (int y = 0; y < result.height; ++y) {
      for (int k = 0; k < kSide; ++k) lines[k] = row(y * kSide + k);
      add_up(lines, taps, line.data());
      float* to = result.row(y);
      for (int x = 0; x < result.width; ++x) {
        float sum = 0;
        for (int k = 0; k < kSide; ++k) sum += line[x * kSide + k];
        to[x] = sum;
      }
    }
    return result;
  }

  // Bilinear.
  Plane enlarged(int rows, int columns) const {
    Plane wide(height, columns), result(rows, columns);
    for (int x = 0; x < columns; ++x) {
      const Between at(x, columns, width);
      for (int y = 0; y < height; ++y) {
        wide.row(y)[x] = row(y)[at.before] + at.share * (row(y)[at.after] - row(y)[at.before]);
      }
    }
    for (int y = 0; y < rows; ++y) {
      const Between at(y, rows, height);
      const float *upper = wide.row(at.before), *lower = wide.row(at.after);
      float* to = result.row(y);
      for (int x = 0; x < columns; ++x) to[x] = upper[x] + at.share * (lower[x] - upper[x]);
    }
    return result;
  }

 private:
  void add_up(const std::vector<const float*>& lines, const Taps& taps, float* to) const {
    const int count = taps.size(), length = width;
    int x = 0;
    for (; x + 4 * kLanes <= length; x += 4 * kLanes) {
      Vec sums[4] = {};
      for (int k = 0; k < count; ++k) {
        for (int v = 0; v < 4; ++v) sums[v] += taps[k] * load(lines[k] + x + v * kLanes);
      }
      for (int v = 0; v < 4; ++v) store(to + x + v * kLanes, sums[v]);
    }
    for (; x < length; x += kLanes) {
      const int lanes = std::min(kLanes, length - x);
      Vec sum{};
      for (int k = 0; k < count; ++k) sum += taps[k] * load(lines[k] + x, lanes);
      store(to + x, sum, lanes);
    }
  }

  std::unique_ptr<float[]> values_;
};

}  // namespace voxwarp::raster
