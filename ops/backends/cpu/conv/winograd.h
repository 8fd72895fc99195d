// Convolution by a fast algorithm along each axis: transform tiles of the input,
// multiply frequency by frequency, transform back. Python (winograd.py) chooses the algorithms.
#pragma once

#include <map>

#include "conv/output.h"
#include "conv/product.h"
#include "conv/transform.h"
#include "core/memory.h"

namespace voxwarp {

class Winograd : public Kernel {
 public:
  explicit Winograd(const Arguments& arguments);
  void set_up() override;
  void run() override;

 private:
  struct Axis {
    explicit Axis(const Arguments& arguments);
    i64 points() const { return input.outputs(); }
    i64 tile() const { return output.outputs(); }

    Transform input, weight, output;
    std::vector<i64> repeats;  // By frequency: whether it has the weights of the one before.
  };

  // A part of the input. If it is upsampled, its tiles are read at low resolution with pixels
  // repeated; some frequencies of such tiles are always zero, and are skipped. If a long kernel
  // is strided, a pixel is a box of `phases` pixels of the source, with their channels side by
  // side. If it is dilated, the rows are those of one lattice of the source.
  struct Part {
    Part(const Arguments& arguments, const Blocks& blocks, i64 x_dilation);

    Source source;
    Triple phases, pad;  // Pixel 0 begins `pad` of the source's pixels before the source.
    Triple spacing;      // Of its pixels, in the source's.
    i64 x_dilation, channels;
    Triple step, start;         // Tile t begins at pixel t * step + start.
    std::vector<i64> cells[3];  // Where each input of a tile lies, from its beginning.
    std::vector<i64> live[3];   // By frequency: whether it can be other than zero.
    i64 first_channel, first_chunk;
    i64 row_stride;
    i64 in_plane, in_line;  // Where it begins in each.
    Offsets at[3];          // `cells` as distances in memory.

    // Returns the first of the source's rows that make up the row (z, y) of what a box reads.
    Row row(const Blocks::Box& box, i64 z, i64 y) const {
      const auto at = [&](int axis, i64 offset) {
        const i64 pixel = box.origin[axis] * step[axis] + start[axis] + offset;
        return pixel * spacing[axis] + box.lattice[axis] - pad[axis];
      };
      return {box.n, at(0, z), at(1, y), at(2, 0), extent(2, box.size[2]) * phases[2]};
    }
    void read(const Row& row, float* to, float* scratch) const;
    i64 extent(int axis, i64 tiles) const {
      return ((tiles - 1) * step[axis] + cells[axis].back() + 1) * (axis == 2 ? x_dilation : 1);
    }
  };

  // The input of those frequencies at which the same parts are live.
  struct Inputs {
    Channels order;
    std::vector<i64> parts;  // The channels of each that is live.
    i64 channels = 0;
    i64 rows = 0;  // Of a frequency's weights.
  };

  // A frequency of all three axes.
  struct Frequency {
    const Inputs* inputs;
    i64 rows_before = 0;   // Of the earlier ones with the same frequencies along z and y.
    bool repeats = false;  // Whether it has the weights of an earlier one.
  };

  // One block, and the slices [first, last) of its output channels.
  struct Task {
    i64 block;
    Blocks::Box box;
    i64 first, last;
    i64 across, tiles;  // In a row of tiles, and in all.
    i64 pitch, width;   // A row of sums has room for `pitch` pixels, and `width` are needed.
    i64 plane_stride, line_stride;
    float *planes, *lines, *rows, *phases, *input, *unrounded, *products;
    const int* tile_at;  // (part, tile): where its input begins in the part's line.
  };

  bool is_flat() const { return axes_[0].points() == 1; }
  bool is_integer() const { return products_ != Products::kFloats; }
  // Returns the input of line b's products: floats, or pairs followed by their units.
  float* input_of(const Task& task, i64 b) const {
    return task.input + (by_slice_ ? b * axes_[2].points() * input_stride_ : 0);
  }
  bool is_live(const Part& part, i64 a, i64 b, i64 c) const {
    return part.live[0][a] && part.live[1][b] && part.live[2][c];
  }
  i64 slice_channels(i64 slice) const {
    return std::min(slice_width_, output_.channels() - slice * slice_width_);
  }
  i64 slice_vectors(i64 slice) const {
    return ceil_div(output_.columns(slice_channels(slice)), kLanes);
  }

  // Takes a frequency's index, the first of some of its channels, their count and their weights.
  using TakeRows = std::function<void(i64, i64, i64, const float*)>;

  Inputs describe(i64 a, i64 b, i64 c) const;
  void list_frequencies();
  template <class Visit>
  void each_panel(i64 index, i64 slice, Visit visit) const;
  void transform_weights(i64 slice, const TakeRows& take) const;
  void transform_rows(i64 slice, const Part& part, i64 first, i64 count,
                      const TakeRows& take) const;

  template <class Visit>
  void each_run(const Task& task, Visit visit) const;

  void run_block(i64 block, i64 first_slice, i64 last_slice);
  void read(const Part& part, const Task& task) const;
  void read_row(const Part& part, const Row& row, float* to, i64 to_stride, const Task& task) const;
  void to_lines(const Task& task, i64 a) const;
  void to_input(const Task& task, i64 a, i64 b) const;
  void to_pairs(const Task& task, i64 a, i64 b) const;
  void look_ahead(const Task& task, i64 share, i64 shares, Lookahead& lookahead) const;
  void multiply_plane(const Task& task, i64 a, Lookahead& lookahead) const;
  void to_sums(const Task& task, i64 slice, float* line) const;
  void write(const Task& task, float* scratch);

  std::vector<Axis> axes_;
  Blocks blocks_;  // Of tiles, and along x of their groups.
  // If the kernel is dilated along x, a group is the interleaved tiles of all lattices. The last of
  // a row may have fewer.
  i64 x_dilation_, last_group_;
  Output output_;
  std::vector<Part> parts_;
  i64 slice_width_, slices_;  // Output channels are computed a slice at a time.
  bool by_slice_;
  Products products_;
  std::vector<float> balance_;  // What each input channel is multiplied by before it is rounded.
  i64 input_channels_ = 0, row_stride_ = 0;
  i64 plane_inputs_ = 0, line_inputs_ = 0;  // Floats of all parts, in a plane and in a line.
  i64 line_sums_;                           // Floats of one slice in a line.
  i64 chunk_stride_, input_stride_, product_stride_;
  i64 together_;    // Tiles that are rounded at a time.
  i64 chunks_ = 0;  // Of all parts. The units of integers follow them.
  Offsets product_at_;
  std::map<std::vector<bool>, Inputs> inputs_;  // By the parts that are live.
  std::vector<Frequency> frequencies_;
  std::vector<i64> weight_offsets_;  // (frequencies along z, along y, slices)
  const float* plain_weights_;       // Valid until `set_up` returns.
  Floats weights_;
};

}  // namespace voxwarp
