// Convolution with the vectors along the row, for layers that are too narrow to fill them with
// channels, and for dilated ones. A dilated convolution is a plain one on the rows and planes that
// lie a dilation apart, so a block takes only those. It is one tile of Winograd's F(4, 3) in
// height:
//
//   lines   (plane, frequency, input channel, x)   a ring of the kernel's planes
//   sums    (frequency, output channel, x)         for one plane; then (row, output channel, x)
#include <algorithm>

#include "conv/output.h"
#include "conv/register_tile.h"
#include "core/memory.h"
#include "core/unzip.h"

namespace voxwarp {
namespace {

constexpr int kTile = 4, kPoints = 6;          // Rows that a block writes, and that it reads.
constexpr int kStep = 2 * kLanes, kGroup = 6;  // Pixels and output channels in the registers.

// `to_lines` turns kChunk channels of kLanes pixels into a vector for each of the first `left`, and
// `to_pixels` does the reverse. Both touch whole chunks of each pixel.
#if defined(__AVX2__) && !defined(__AVX512F__)
// Shuffles across the halves of a vector are slow here, so loads and stores do that part.
constexpr int kChunk = 4;

VOXWARP_INLINE void transpose_halves(Vec (&v)[4]) {
  const Vec a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpackhi_ps(v[0], v[1]);
  const Vec c = _mm256_unpacklo_ps(v[2], v[3]), d = _mm256_unpackhi_ps(v[2], v[3]);
  v[0] = _mm256_shuffle_ps(a, c, 0x44), v[1] = _mm256_shuffle_ps(a, c, 0xee);
  v[2] = _mm256_shuffle_ps(b, d, 0x44), v[3] = _mm256_shuffle_ps(b, d, 0xee);
}

VOXWARP_INLINE void to_lines(const float* pixels, i64 channels, float* lines, i64 pitch, i64 left) {
  Vec v[4];
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(pixels + i * channels));
    v[i] = _mm256_insertf128_ps(low, _mm_loadu_ps(pixels + (i + 4) * channels), 1);
  }
  transpose_halves(v);
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (i < left) store(lines + i * pitch, v[i]);
  }
}

VOXWARP_INLINE void to_pixels(const float* lines, i64 pitch, float* pixels, i64 channels,
                              i64 left) {
  Vec v[4];
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) v[i] = i < left ? load(lines + i * pitch) : Vec{};
  transpose_halves(v);
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i) _mm_storeu_ps(pixels + i * channels, _mm256_castps256_ps128(v[i]));
  VOXWARP_UNROLL
  for (int i = 0; i < 4; ++i)
    _mm_storeu_ps(pixels + (i + 4) * channels, _mm256_extractf128_ps(v[i], 1));
}
#else
constexpr int kChunk = kLanes;

VOXWARP_INLINE void turn(const float* from, i64 from_stride, i64 rows, float* to, i64 to_stride,
                         i64 count) {
  Vec v[kLanes];
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) v[i] = i < rows ? load(from + i * from_stride) : Vec{};
  unzip(v);
  VOXWARP_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) store(to + i * to_stride, v[i]);
  }
}

VOXWARP_INLINE void to_lines(const float* pixels, i64 channels, float* lines, i64 pitch, i64 left) {
  turn(pixels, channels, kLanes, lines, pitch, left);
}

VOXWARP_INLINE void to_pixels(const float* lines, i64 pitch, float* pixels, i64 channels,
                              i64 left) {
  turn(lines, pitch, left, pixels, channels, kLanes);
}
#endif

// Both transforms work in place, on `count` floats of lines that lie `stride` apart.
void to_frequencies(float* lines, i64 stride, i64 count) {
  for (float *p = lines, *end = lines + count; p < end; p += kLanes) {
    Vec d[kPoints];
    for (int i = 0; i < kPoints; ++i) d[i] = load(p + i * stride);
    const Vec a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = 2 * (d[3] - d[1]);
    const Vec f[] = {4 * d[0] - 5 * d[2] + d[4], a + b, a - b, c + e, c - e,
                     4 * d[1] - 5 * d[3] + d[5]};
    for (int i = 0; i < kPoints; ++i) store(p + i * stride, f[i]);
  }
}

void to_rows(float* lines, i64 stride, i64 count) {
  for (float *p = lines, *end = lines + count; p < end; p += kLanes) {
    Vec f[kPoints];
    for (int i = 0; i < kPoints; ++i) f[i] = load(p + i * stride);
    const Vec a = f[1] + f[2], b = f[1] - f[2], c = f[3] + f[4], e = f[3] - f[4];
    const Vec rows[] = {f[0] + a + c, b + 2 * e, a + 4 * c, b + 8 * e + f[5]};
    for (int i = 0; i < kTile; ++i) store(p + i * stride, rows[i]);
  }
}

struct LineProduct {
  const float *lines, *weights;  // The weights are (tap, output).
  const int *taps, *taps_end;    // Offsets in `lines`.
  float* sums;
  i64 width, pitch;
};

template <int Outputs>
void multiply(const LineProduct& p) {
  for (i64 x = 0; x < p.width; x += kStep) {
    RegisterTile<Outputs, 2> tile;
    const float *weights = p.weights, *lines = p.lines + x;
    for (const int* tap = p.taps; tap < p.taps_end; ++tap, weights += Outputs) {
      tile.add(lines + *tap, [&](int output) { return splat(weights[output]); });
    }
    tile.each([&](int o, int v, Vec sum) { store(p.sums + o * p.pitch + x + v * kLanes, sum); });
  }
}

constexpr void (*kMultiply[kGroup])(const LineProduct&) = {multiply<1>, multiply<2>, multiply<3>,
                                                           multiply<4>, multiply<5>, multiply<6>};

class Rowwise : public Kernel {
 public:
  explicit Rowwise(const Arguments& a)
      : sources_(a),
        blocks_(a, a.triple("positions")),
        output_(a.child("output"), blocks_),
        kernel_(a.triple("kernel")),
        dilation_(a.triple("dilation")),
        pad_(a.triple("pad")),
        planes_(a.integer("planes")),
        width_(a.integer("width")),
        groups_(a.integers("groups")),
        weights_(a.borrowed_reals("weights")),
        pitch_(spread(round_up(width_, kStep) + (kernel_[2] - 1) * dilation_[2] + kLanes)),
        input_stride_(sources_.channels() * pitch_),
        sum_stride_(output_.channels() * pitch_) {}

  void run() override {
    sources_.prepare(), output_.prepare();
    blocks_.run(1, [&](i64 block, i64, i64) { run_block(block); });
    output_.finish();
  }

 private:
  // A position along z is a slab of planes. One along y counts the slab's lattices of planes, in
  // each the lattices of rows, and in each the tiles.
  Row corner(const Blocks::Box& box) const {
    const i64 tiles = blocks_.extent[1] / (dilation_[0] * dilation_[1]);
    const i64 lattice = box.origin[1] / tiles, x = box.origin[2] * width_;
    return {box.n, box.origin[0] * planes_ * dilation_[0] + lattice / dilation_[1],
            box.origin[1] % tiles * kTile * dilation_[1] + lattice % dilation_[1], x,
            std::min(width_, output_.size()[2] - x)};
  }

  // Copies the input that the output `row` and the rest of its tile need for the kernel's first
  // plane.
  void stage(const Row& row, float* pixels, float* lines) const {
    const i64 channels = sources_.channels(), pitch = pitch_;
    const i64 count = round_up(row.count, kStep) + (kernel_[2] - 1) * dilation_[2];
    for (i64 i = 0; i < kPoints; ++i) {
      const i64 y = row.y - pad_[1] + i * dilation_[1];
      sources_.read({row.n, row.z - pad_[0], y, row.x - pad_[2], round_up(count, kLanes)}, pixels,
                    channels);
      for (i64 c = 0; c < channels; c += kChunk) {
        float* to = lines + i * input_stride_ + c * pitch_;
        for (i64 x = 0; x < count; x += kLanes) {
          to_lines(pixels + x * channels + c, channels, to + x, pitch, channels - c);
        }
      }
    }
    for (i64 c = 0; c < channels; ++c) to_frequencies(lines + c * pitch_, input_stride_, count);
  }

  void write(Row row, float* sums, float* pixels, Output::Writer& writer) const {
    const i64 channels = output_.channels(), pitch = pitch_;
    for (i64 c = 0; c < channels; ++c) to_rows(sums + c * pitch_, sum_stride_, row.count);
    for (int i = 0; i < kTile; ++i, row.y += dilation_[1], sums += sum_stride_) {
      // A last chunk that is not full spills into the next pixel, which is written later.
      for (i64 c = (channels - 1) / kChunk * kChunk; c >= 0; c -= kChunk) {
        for (i64 x = 0; x < row.count; x += kLanes) {
          to_pixels(sums + c * pitch + x, pitch, pixels + x * channels + c, channels, channels - c);
        }
      }
      writer.write(row, 0, channels, pixels);
    }
  }

  void run_block(i64 block) {
    const i64 inputs = sources_.channels(), outputs = output_.channels();
    const i64 plane_stride = kPoints * input_stride_, tap_count = kernel_[0] * inputs * kernel_[2];
    const auto [lines, sums, pixels, table, writer_scratch] =
        scratch(kernel_[0] * plane_stride, kPoints * sum_stride_,
                std::max(inputs, outputs) * pitch_, tap_count, output_.scratch_size(width_));
    Output::Writer writer(output_, block, 0, outputs, writer_scratch);
    Row row = corner(blocks_.box(block)), next = row;
    if (row.y >= output_.size()[1]) return;
    int* const taps = reinterpret_cast<int*>(table);
    for (i64 plane = 0, staged = 0; plane < planes_ && row.z < output_.size()[0]; ++plane) {
      for (; staged < plane + kernel_[0]; ++staged, next.z += dilation_[0]) {
        stage(next, pixels, lines + staged % kernel_[0] * plane_stride);
      }
      for (i64 z = 0, tap = 0; z < kernel_[0]; ++z) {
        for (i64 c = 0, first = (plane + z) % kernel_[0] * plane_stride; c < inputs; ++c) {
          for (i64 x = 0; x < kernel_[2]; ++x) taps[tap++] = first + c * pitch_ + x * dilation_[2];
        }
      }
      LineProduct product{lines, weights_, taps, taps + tap_count, sums, row.count, pitch_};
      for (int f = 0; f < kPoints; ++f, product.lines += input_stride_) {
        if (plane + 1 < planes_) {
          sources_.first().prefetch(
              {next.n, next.z - pad_[0], next.y - pad_[1] + f * dilation_[1], next.x - pad_[2],
               next.count + (kernel_[2] - 1) * dilation_[2]},
              0, sources_.first().channels());
        }
        for (const i64 group : groups_) {
          kMultiply[group - 1](product);
          product.weights += tap_count * group, product.sums += group * pitch_;
        }
      }
      write(row, sums, pixels, writer);
      row.z += dilation_[0];
    }
  }

  Sources sources_;
  Blocks blocks_;
  Output output_;
  Triple kernel_, dilation_, pad_;
  i64 planes_, width_;       // Of a block.
  std::vector<i64> groups_;  // How many output channels each pass over the lines computes.
  const float* weights_;     // (frequency, group, kernel z, input, kernel x, output of the group)
  i64 pitch_, input_stride_, sum_stride_;  // From line to line, and from frequency to frequency.
};

const bool registered = register_kernel<Rowwise>("rowwise");

}  // namespace
}  // namespace voxwarp
