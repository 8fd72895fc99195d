// Cuts turned and scaled rectangles out of RGB and RGBA pictures.
#include <vector>

#include "raster/arrays.h"

namespace voxwarp::raster {
namespace {

constexpr int kRun = 64, kMostSamples = 2;

// The bilinear samples of a run of pixels. The loop that places them vectorises.
struct Run {
  int left[kRun], top[kRun];
  // Where the first of the four pixels lies, in bytes, or -1 near the picture's edge.
  int offset[kRun];
  // Of the upper and the lower pair of pixels, 16 bits each. The four add up to `kWhole`.
  std::uint32_t upper[kRun], lower[kRun];
};

// Only the first three channels count.
class Source {
 public:
  Source(const Window<const u8>& image, bool repeat)
      : data_(image.data()),
        height_(image.shape(0)),
        width_(image.shape(1)),
        row_(image.stride(0)),
        step_(image.shape(2)),
        repeat_(repeat) {
    check_window(image, 3);
    if (!image.size()) throw std::invalid_argument("the picture is empty");
    if (image.stride(0) < 0 || image.stride(0) * image.shape(0) >= (1u << 31)) {
      throw std::invalid_argument("the picture is too large, or upside down in memory");
    }
  }

  void place(float x, float y, float dx, float dy, Run& run) const {
    const int width = width_, height = height_, row = row_, step = step_;
    for (int i = 0; i < kRun; ++i) {
      const float u = std::min(std::max(-2.0f, x + i * dx), float(width));
      const float v = std::min(std::max(-2.0f, y + i * dy), float(height));
      const int left = int(u + 2) - 2, top = int(v + 2) - 2;
      const float across = std::max(u - left, 0.0f), down = std::max(v - top, 0.0f);
      const int lower = int(down * kWhole + 0.5f), upper = kWhole - lower;
      const int upper_right = int(across * upper + 0.5f), lower_right = int(across * lower + 0.5f);
      // Eight bytes are read of each row, so the last two columns count as the edge.
      const bool inside = (left >= 0) & (left < width - 2) & (top >= 0) & (top < height - 1);
      run.left[i] = left, run.top[i] = top;
      run.offset[i] = inside ? unsigned(top) * row + left * step : -1;
      run.upper[i] = (upper - upper_right) | upper_right << 16;
      run.lower[i] = (lower - lower_right) | lower_right << 16;
    }
  }

  // The mean of each pixel's samples in all runs.
  template <int kRuns>
  void average(const Run* runs, int count, Colour* to) const {
    const Source self = *this;
#if defined(__AVX2__)
    // Puts the two pixels' levels of each channel side by side, as 16 bits.
    const __m256i pairs = _mm256_broadcastsi128_si256(_mm_setr_epi8(
        0, -1, step_, -1, 1, -1, step_ + 1, -1, 2, -1, step_ + 2, -1, -1, -1, -1, -1));
#endif
    for (int i = 0; i < count; ++i) {
      Channels sum{};
      int outside = 0;
      for (int k = 0; k < kRuns; ++k) outside |= runs[k].offset[i];
      if (outside < 0) {
        for (int k = 0; k < kRuns; ++k) sum += near_edge(runs[k], i);
      } else {
#if defined(__AVX2__)
        const auto eight = [](const u8* p) {
          return _mm256_broadcastq_epi64(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(p)));
        };
        __m256i rows{};
        for (int k = 0; k < kRuns; ++k) {
          const u8* p = self.data_ + runs[k].offset[i];
          const __m256i bytes = _mm256_blend_epi32(eight(p), eight(p + self.row_), 0xf0);
          const __m256i weights = _mm256_blend_epi32(_mm256_set1_epi32(runs[k].upper[i]),
                                                     _mm256_set1_epi32(runs[k].lower[i]), 0xf0);
          rows =
              _mm256_add_epi32(rows, _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, pairs), weights));
        }
        sum = (Channels)_mm256_castsi256_si128(rows) + (Channels)_mm256_extracti128_si256(rows, 1);
#else
        Colour colour{};
        for (int k = 0; k < kRuns; ++k) {
          const u8* p = self.data_ + runs[k].offset[i];
          for (const int both : {runs[k].upper[i], runs[k].lower[i]}) {
            colour += float(both & 0xffff) * read(p) + float(both >> 16) * read(p + self.step_);
            p += self.row_;
          }
        }
        sum = __builtin_convertvector(colour, Channels);
#endif
      }
      to[i] = __builtin_convertvector(sum, Colour) * (1.0f / (kRuns * kWhole));
    }
  }

 private:
  Channels near_edge(const Run& run, int i) const {
    Channels sum{};
    const int left = run.left[i], top = run.top[i];
    if (!repeat_ && (left < -1 || left >= width_ || top < -1 || top >= height_)) return sum;
    for (int corner = 0; corner < 4; ++corner) {
      const int x = left + corner % 2, y = top + corner / 2;
      const int column = std::clamp(x, 0, width_ - 1), row = std::clamp(y, 0, height_ - 1);
      const int weight = (corner / 2 ? run.lower : run.upper)[i] >> corner % 2 * 16 & 0xffff;
      const u8* p = data_ + i64(row) * row_ + column * step_;
      if (repeat_ || (column == x && row == y)) sum += weight * Channels{p[0], p[1], p[2], 0};
    }
    return sum;
  }

  const u8* data_;
  int height_, width_, row_, step_;
  bool repeat_;
};

// Calls put(y, colours) for each row of the rectangle.
template <class Put>
void cut(const Source& source, const Affine& m, int samples, int height, int width, Put put) {
  if (samples < 1 || samples > kMostSamples) throw std::invalid_argument("samples must be 1 or 2");
  std::vector<Colour> row(width);
  Run runs[kMostSamples * kMostSamples];
  const auto average = samples == 1 ? &Source::average<1> : &Source::average<4>;
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; x += kRun) {
      for (int k = 0; k < samples * samples; ++k) {
        const double u = (k % samples + 0.5) / samples - 0.5 + x;
        const double v = (k / samples + 0.5) / samples - 0.5 + y;
        source.place(m(0, 0) * u + m(0, 1) * v + m(0, 2), m(1, 0) * u + m(1, 1) * v + m(1, 2),
                     m(0, 0), m(1, 0), runs[k]);
      }
      (source.*average)(runs, std::min(kRun, width - x), &row[x]);
    }
    put(y, row.data());
  }
}

void cut_picture(Window<const u8> image, Affine matrix, int samples, bool repeat,
                 Packed<u8, -1, -1, -1> out) {
  const int width = out.shape(1), channels = out.shape(2);
  if (channels != 1 && channels != 3) throw std::invalid_argument("out must be grey or RGB");
  cut(Source(image, repeat), matrix, samples, out.shape(0), width, [&](int y, const Colour* row) {
    u8* to = &out(y, 0, 0);
    const int count = width;
    const float* __restrict from = reinterpret_cast<const float*>(row);
    if (channels == 3) {
      for (int x = 0; x < count; ++x) write(to + 3 * x, row[x], 3);
    } else {
      for (int x = 0; x < count; ++x, from += 4) {
        to[x] = int(0.299f * from[0] + 0.587f * from[1] + 0.114f * from[2] + 0.5f);
      }
    }
  });
}

void cut_planes(Window<const u8> image, Affine matrix, int samples, bool repeat,
                Packed<float, 3, -1, -1> out) {
  const int width = out.shape(2);
  cut(Source(image, repeat), matrix, samples, out.shape(1), width, [&](int y, const Colour* row) {
    const float* __restrict from = reinterpret_cast<const float*>(row);
    float *red = &out(0, y, 0), *green = &out(1, y, 0), *blue = &out(2, y, 0);
    for (int x = 0; x < width; ++x, from += 4) {
      red[x] = from[0] * (1 / 255.0f), green[x] = from[1] * (1 / 255.0f);
      blue[x] = from[2] * (1 / 255.0f);
    }
  });
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  m.def("cut_picture", cut_picture, "image"_a, "matrix"_a, "samples"_a, "repeat"_a,
        "out"_a.noconvert(), unlocked);
  m.def("cut_planes", cut_planes, "image"_a, "matrix"_a, "samples"_a, "repeat"_a,
        "out"_a.noconvert(), unlocked);
});

}  // namespace
}  // namespace voxwarp::raster
