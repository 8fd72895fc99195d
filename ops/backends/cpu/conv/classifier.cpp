// A network's last, pointwise convolution, which writes its result with the channels first and can
// take their softmax. Vectors run along the pixels, so a few classes waste no lanes.
#include <algorithm>

#include "conv/lines.h"
#include "conv/register_tile.h"
#include "conv/source.h"
#include "core/activations.h"
#include "core/memory.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

constexpr int kStep = 2 * kLanes, kGroup = 6;  // Pixels and classes in the registers.
constexpr i64 kRunPixels = 256, kRunsATask = 16;

// `weights` is (input, class), with `classes` in a row and the biases in a last one.
template <int Classes>
void multiply(const float* lines, i64 inputs, const float* weights, i64 classes, float* sums,
              i64 pitch) {
  RegisterTile<Classes, 2> tile;
  for (i64 c = 0; c < inputs; ++c, weights += classes) {
    tile.add(lines + c * kStep, [&](int i) { return splat(weights[i]); });
  }
  tile.each([&](int i, int v, Vec sum) { store(sums + i * pitch + v * kLanes, sum + weights[i]); });
}

constexpr std::array kMultiply{multiply<1>, multiply<2>, multiply<3>,
                               multiply<4>, multiply<5>, multiply<kGroup>};

class Classifier : public Kernel {
 public:
  explicit Classifier(const Arguments& a)
      : sources_(a),
        y_(a.buffer("y")),
        images_(a.integer("images")),
        classes_(a.integer("classes")),
        size_(a.triple("size")),
        softmax_(a.integer("softmax")),
        activation_(a, 1),
        weights_(a.borrowed_reals("weights")) {}

  void run() override {
    sources_.prepare();
    const i64 runs = ceil_div(volume(size_), kRunPixels);
    parallel_ranges(images_ * runs, std::min(kRunsATask, images_ * runs / 64),
                    [&](i64 first, i64 last) {
                      for (i64 run = first; run < last; ++run)
                        run_pixels(run / runs, run % runs * kRunPixels);
                      stream_fence();
                    });
  }

 private:
  // Calls visit(row, the pixels before it) for the rows of the run that begins at pixel `first`.
  template <class Visit>
  void each_row(i64 n, i64 first, Visit visit) const {
    for (i64 at = first, end = std::min(first + kRunPixels, volume(size_)); at < end;) {
      const i64 line = at / size_[2], x = at % size_[2], count = std::min(end - at, size_[2] - x);
      visit(Row{n, line / size_[1], line % size_[1], x, count}, at - first);
      at += count;
    }
  }

  void run_pixels(i64 n, i64 first) const {
    const i64 inputs = sources_.channels(), total = volume(size_), pitch = spread(kRunPixels);
    const i64 count = std::min(kRunPixels, total - first);
    const auto areas = scratch(kRunPixels * inputs, inputs * kStep, classes_ * pitch);
    float *const pixels = areas[0], *const lines = areas[1], *const sums = areas[2];
    each_row(n, first,
             [&](const Row& row, i64 at) { sources_.read(row, pixels + at * inputs, inputs); });
    std::fill(pixels + count * inputs, pixels + round_up(count, kStep) * inputs, 0.0f);
    Lookahead lookahead;
    each_row(n, first + count, [&](const Row& row, i64) { sources_.look_ahead(row, lookahead); });
    lookahead.pace_bursts(count);

    const RowGroups groups(classes_, kGroup);
    for (i64 x = 0; x < count; x += kStep) {
      lookahead.fetch(kStep);
      for (i64 c = 0; c < inputs; c += kTurned) {
        for (int v = 0; v < kStep; v += kLanes) {
          to_lines(pixels + (x + v) * inputs + c, inputs, lines + c * kStep + v, kStep, inputs - c);
        }
      }
      for (int group = 0, done = 0; group < groups.count; done += groups.size(group++)) {
        kMultiply[groups.size(group) - 1](lines, inputs, weights_ + done, classes_,
                                          sums + done * pitch + x, pitch);
      }
    }
    activation_.apply(0, 0, {sums, pitch, sums, pitch, classes_, count});
    if (softmax_) softmax(sums, pitch, classes_, count);
    const bool streamed = images_ * classes_ * total * 4 >= kStreamBytes;
    for (i64 c = 0; c < classes_; ++c) {
      float* to = y_->data() + (n * classes_ + c) * total + first;
      streamed ? stream_copy(to, sums + c * pitch, count * 4)
               : void(std::memcpy(to, sums + c * pitch, count * 4));
    }
  }

  Sources sources_;
  BufferRef y_;
  i64 images_, classes_;
  Triple size_;
  bool softmax_;
  Pointwise activation_;  // The same for all classes.
  const float* weights_;
};

const bool registered = register_kernel<Classifier>("classifier");

}  // namespace
}  // namespace voxwarp
