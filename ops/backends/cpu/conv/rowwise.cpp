// Convolution with the vectors along the row, for layers that are too narrow to fill them with
// channels, and for dilated ones. A dilated convolution is a plain one on the rows and planes that
// lie a dilation apart, so a block takes only those. It is one tile of Winograd's F(4, 3) in
// height:
//
//   lines   (plane, frequency, input channel, x)   a ring of the planes that are read
//   sums    (plane, frequency, output channel, x)  then with rows in place of frequencies
//
// In depth it sums the kernel's taps for one plane at a time, or uses F(4, 3) as well.
// Between two such kernels a tensor may be stored as lines too (storage.py).
#include <algorithm>
#include <cmath>

#include "conv/lines.h"
#include "conv/output.h"
#include "conv/register_tile.h"
#include "conv/transform.h"
#include "core/memory.h"

namespace voxwarp {
namespace {

constexpr int kTile = 4, kPoints = 6;          // Rows that a block writes, and that it reads.
constexpr int kStep = 2 * kLanes, kGroup = 6;  // Pixels and output channels in the registers.

// Transforms the vector that `row(i)` gives of each row, to lines that lie `stride` apart.
template <class Load>
VOXWARP_INLINE void to_frequencies(Load row, float* lines, i64 stride) {
  Vec d[kPoints];
  for (int i = 0; i < kPoints; ++i) d[i] = row(i);
  const Vec a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = 2 * (d[3] - d[1]);
  const Vec f[] = {4 * d[0] - 5 * d[2] + d[4], a + b, a - b, c + e, c - e,
                   4 * d[1] - 5 * d[3] + d[5]};
  for (int i = 0; i < kPoints; ++i) store(lines + i * stride, f[i]);
}

// Transforms back in place, `count` floats of lines that lie `stride` apart.
void to_rows(float* lines, i64 stride, i64 count, float bias, float least) {
  for (float *p = lines, *end = lines + count; p < end; p += kLanes) {
    Vec f[kPoints];
    for (int i = 0; i < kPoints; ++i) f[i] = load(p + i * stride);
    f[1] += bias;  // Every row has this frequency once.
    const Vec a = f[1] + f[2], b = f[1] - f[2], c = f[3] + f[4], e = f[3] - f[4];
    const Vec rows[] = {f[0] + a + c, b + 2 * e, a + 4 * c, b + 8 * e + f[5]};
    for (int i = 0; i < kTile; ++i) store(p + i * stride, vmax(splat(least), rows[i]));
  }
}

struct LineProduct {
  const float *lines, *weights;  // The weights are (tap, output).
  const int *taps, *taps_end;    // Offsets in `lines`.
  float* sums;
  i64 width, pitch;
  Lookahead* lookahead;  // Paced by register tiles.
};

template <int Outputs>
void multiply(const LineProduct& p) {
  for (i64 x = 0; x < p.width; x += kStep) {
    p.lookahead->fetch(1);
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
        inputs_(a.integer("inputs")),
        outputs_(a.integer("outputs")),
        reads_lines_(a.has("reads_lines")),
        writes_lines_(a.has("writes_lines")),
        bias_(a.buffer("bias")),
        least_(a.has("relu") ? 0 : -__builtin_inff()),
        groups_(a.integers("groups")),
        weights_(a.borrowed_reals("weights")),
        pitch_(spread(round_up(width_, kStep) + (kernel_[2] - 1) * dilation_[2] + kLanes)),
        input_stride_(inputs_ * pitch_),
        sum_stride_(outputs_ * pitch_),
        zeros_(pitch_) {
    if (!a.has("depth")) return;
    const Arguments depth = a.child("depth");
    depth_.emplace(Depth{{depth.reals("input"), int(depth.integer("points"))},
                         {depth.reals("output"), int(depth.integer("tile"))}});
  }

  void run() override {
    float largest_bias = 0;
    for (i64 c = 0; c < outputs_; ++c) largest_bias = std::max(largest_bias, std::abs(bias(c)));
    sources_.prepare(), output_.prepare([&] { return sources_.bound(); }, largest_bias);
    blocks_.run(1, [&](i64 block, i64, i64) { run_block(block); });
    output_.finish();
  }

 private:
  struct Depth {
    Transform input, output;
  };

  float bias(i64 channel) const { return bias_ ? bias_->data()[outputs_ + channel] : 0; }

  i64 staged_width(const Row& row) const {
    return round_up(row.count, kStep) + (kernel_[2] - 1) * dilation_[2];
  }

  // A position along z is a slab of planes. One along y counts the slab's lattices of planes, in
  // each the lattices of rows, and in each the tiles.
  Row corner(const Blocks::Box& box) const {
    const i64 tiles = blocks_.extent[1] / (dilation_[0] * dilation_[1]);
    const i64 lattice = box.origin[1] / tiles, x = box.origin[2] * width_;
    return {box.n, box.origin[0] * planes_ * dilation_[0] + lattice / dilation_[1],
            box.origin[1] % tiles * kTile * dilation_[1] + lattice % dilation_[1], x,
            std::min(width_, output_.size()[2] - x)};
  }

  // Transforms stored lines as it loads them, from the input's `row` and those below it.
  template <class Item>
  void stage_lines(const Row& row, float* lines) const {
    const Source& source = sources_.first();
    const i64 stride = input_stride_, width = source.size()[2];
    const auto inside = source.inside(row);
    const i64 begin = std::min(inside.first, row.count), end = std::max(inside.second, begin);
    const Vec unit = splat(source.unit());
    const Item* rows[kPoints];
    i64 steps[kPoints];  // From channel to channel.
    for (int i = 0; i < kPoints; ++i) {
      const i64 start =
          source.row_start({row.n, row.z, (row.y + i * dilation_[1]) * inputs_, 0, 0});
      rows[i] = static_cast<const Item*>(
          start < 0 || begin == end ? zeros_.data() : source.item(start + row.x + begin));
      steps[i] = start < 0 || begin == end ? 0 : width;
    }
    for (i64 c = 0; c < inputs_; ++c, lines += pitch_) {
      const auto turn = [&](i64 x, auto... lanes) __attribute__((always_inline)) {
        to_frequencies([&](int i) { return load(rows[i] + x, lanes...) * unit; }, lines + begin + x,
                       stride);
      };
      const auto clear = [&](i64 from, i64 to) {
        for (i64 x = from; x < to; x += kLanes) {
          for (int i = 0; i < kPoints; ++i) store(lines + i * stride + x, Vec{});
        }
      };
      clear(0, begin);
      const i64 count = end - begin;
      for (i64 x = 0; x + kLanes <= count; x += kLanes) turn(x);
      if (count % kLanes) count > kLanes ? turn(count - kLanes) : turn(0, count);
      clear(end, row.count);
      for (int i = 0; i < kPoints; ++i) rows[i] += steps[i];
    }
  }

  // Copies the input that the output `row` and the rest of its tile need for the kernel's first
  // plane.
  void stage(const Row& row, float* pixels, float* lines) const {
    const i64 channels = inputs_, pitch = pitch_;
    const i64 count = staged_width(row);
    if (reads_lines_) {
      const Row first{row.n, row.z - pad_[0], row.y - pad_[1], row.x - pad_[2], count};
      return sources_.first().has_halves() ? stage_lines<Half>(first, lines)
                                           : stage_lines<float>(first, lines);
    }
    for (i64 i = 0; i < kPoints; ++i) {
      const i64 y = row.y - pad_[1] + i * dilation_[1];
      sources_.read({row.n, row.z - pad_[0], y, row.x - pad_[2], round_up(count, kLanes)}, pixels,
                    channels);
      for (i64 c = 0; c < channels; c += kTurned) {
        float* to = lines + i * input_stride_ + c * pitch_;
        for (i64 x = 0; x < count; x += kLanes) {
          to_lines(pixels + x * channels + c, channels, to + x, pitch, channels - c);
        }
      }
    }
    for (i64 c = 0, stride = input_stride_; c < channels; ++c) {
      for (float *p = lines + c * pitch, *end = p + count; p < end; p += kLanes) {
        to_frequencies([&](int i) { return load(p + i * stride); }, p, stride);
      }
    }
  }

  void write(Row row, float* sums, float* pixels, Output::Writer& writer) const {
    const i64 channels = outputs_, pitch = pitch_;
    for (i64 c = 0; c < channels; ++c) {
      to_rows(sums + c * pitch_, sum_stride_, row.count, bias(c), least_);
    }
    for (int i = 0; i < kTile; ++i, row.y += dilation_[1], sums += sum_stride_) {
      for (i64 c = 0; writes_lines_ && c < channels; ++c) {
        writer.write({row.n, row.z, row.y * channels + c, row.x, row.count}, 0, 1,
                     sums + c * pitch);
      }
      if (writes_lines_) continue;
      // A last group of channels that is not full spills into the next pixel, which is written
      // later.
      for (i64 c = (channels - 1) / kTurned * kTurned; c >= 0; c -= kTurned) {
        for (i64 x = 0; x < row.count; x += kLanes) {
          to_pixels(sums + c * pitch + x, pitch, pixels + x * channels + c, channels, channels - c);
        }
      }
      writer.write(row, 0, channels, pixels);
    }
  }

  // Lists what `stage` will read for the output `row`.
  void look_ahead(const Row& row, Lookahead& lookahead) const {
    // Whole lines follow each other, so one span takes those of all channels.
    const bool joined = blocks_.extent[2] == 1;
    const i64 lines = reads_lines_ ? inputs_ : 1;
    for (i64 i = 0; i < kPoints; ++i) {
      const i64 y = (row.y - pad_[1] + i * dilation_[1]) * lines;
      for (i64 c = 0; c < (joined ? 1 : lines); ++c) {
        const auto [first, floats] = sources_.first().span(
            {row.n, row.z - pad_[0], y + c, row.x - pad_[2], staged_width(row)});
        lookahead.add({first, joined ? floats * lines : floats});
      }
    }
  }

  // Sums all output channels, and moves the weights on.
  void multiply(LineProduct& product, const float* lines, float* sums) const {
    product.lines = lines, product.sums = sums;
    for (const i64 group : groups_) {
      kMultiply[group - 1](product);
      product.weights += (product.taps_end - product.taps) * group, product.sums += group * pitch_;
    }
  }

  void run_block(i64 block) {
    const i64 span = depth_ ? depth_->input.inputs() : kernel_[0];
    const i64 tile = depth_ ? depth_->output.outputs() : 1, points = depth_ ? span : 0;
    const i64 tap_planes = depth_ ? 1 : span, tap_count = tap_planes * inputs_ * kernel_[2];
    const i64 plane_stride = kPoints * input_stride_, plane_sums = kPoints * sum_stride_;
    const auto [lines, spectra, products, sums, pixels, table, writer_scratch] = scratch(
        span * plane_stride, points * input_stride_, points * sum_stride_, tile * plane_sums,
        std::max(inputs_, outputs_) * pitch_, tap_count, output_.scratch_size(width_));
    Output::Writer writer(output_, block, 0, output_.channels(), writer_scratch);
    Row row = corner(blocks_.box(block)), next = row;
    if (row.y * (writes_lines_ ? outputs_ : 1) >= output_.size()[1]) return;
    int* const taps = reinterpret_cast<int*>(table);
    const Offsets product_at = evenly(sum_stride_);
    for (i64 plane = 0, staged = 0; plane < planes_ && row.z < output_.size()[0]; plane += tile) {
      for (; staged < plane + span; ++staged, next.z += dilation_[0]) {
        stage(next, pixels, lines + staged % span * plane_stride);
      }
      for (i64 z = 0, tap = 0; z < tap_planes; ++z) {
        for (i64 c = 0, first = (plane + z) % tap_planes * plane_stride; c < inputs_; ++c) {
          for (i64 x = 0; x < kernel_[2]; ++x) taps[tap++] = first + c * pitch_ + x * dilation_[2];
        }
      }
      Offsets ring;
      for (i64 z = 0; z < points; ++z) ring[z] = (plane + z) % span * plane_stride;
      Lookahead lookahead;
      for (i64 z = 0; z < tile && plane + tile < planes_; ++z) {
        look_ahead({next.n, next.z + z * dilation_[0], next.y, next.x, next.count}, lookahead);
      }
      lookahead.pace_bursts(kPoints * std::max<i64>(points, 1) * groups_.size() *
                            ceil_div(row.count, kStep));
      LineProduct product{lines, weights_,  taps,   taps + tap_count,
                          sums,  row.count, pitch_, &lookahead};
      for (int f = 0; f < kPoints; ++f) {
        if (!depth_) {
          multiply(product, lines + f * input_stride_, sums + f * sum_stride_);
          continue;
        }
        depth_->input({lines + f * input_stride_,
                       ring,
                       spectra,
                       input_stride_,
                       staged_width(row),
                       {inputs_, pitch_, pitch_}});
        for (i64 a = 0; a < points; ++a) {
          multiply(product, spectra + a * input_stride_, products + a * sum_stride_);
        }
        depth_->output({products,
                        product_at,
                        sums + f * sum_stride_,
                        plane_sums,
                        row.count,
                        {outputs_, pitch_, pitch_}});
      }
      for (i64 z = 0; z < tile; ++z, row.z += dilation_[0]) {
        write(row, sums + z * plane_sums, pixels, writer);
      }
    }
  }

  Sources sources_;
  Blocks blocks_;
  Output output_;
  Triple kernel_, dilation_, pad_;
  i64 planes_, width_;  // Of a block.
  i64 inputs_, outputs_;
  bool reads_lines_, writes_lines_;
  BufferRef bias_;  // With lines it is added here: a row of ones, then one of biases. Or null.
  float least_;     // With lines a ReLU is done here too.
  std::vector<i64> groups_;  // How many output channels each pass over the lines computes.
  // (frequency, group, kernel z, input, kernel x, output of the group). A frequency of `depth_`
  // comes before the group instead of the kernel's z.
  const float* weights_;
  i64 pitch_, input_stride_, sum_stride_;  // From line to line, and from frequency to frequency.
  std::vector<float> zeros_;               // A line of padding.
  std::optional<Depth> depth_;
};

const bool registered = register_kernel<Rowwise>("rowwise");

}  // namespace
}  // namespace voxwarp
