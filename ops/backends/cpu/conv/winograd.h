// Convolution of stride 1 by a fast algorithm along each axis: transform tiles of the input,
// multiply frequency by frequency, transform back. Python (winograd.py) chooses the algorithms.
#pragma once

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
  };

  // A part of the input. If it is upsampled, its tiles are read at low resolution with pixels
  // repeated; some frequencies of such tiles are always zero, and are skipped.
  struct Part {
    Part(const Arguments& arguments, const Triple& block);

    Source source;
    Triple step, start;         // Tile t begins at t * step + start, in the source's pixels.
    std::vector<i64> cells[3];  // Where each input of a tile lies, from its beginning.
    std::vector<i64> live[3];   // By frequency: whether it can be other than zero.
    i64 first_channel, first_chunk;
    i64 row_stride, plane_stride, frequency_stride, offset;  // In the staged block.
    Offsets at[3];                                           // `cells` as distances in memory.

    i64 first(int axis, const Blocks::Box& box) const {
      return box.origin[axis] * step[axis] + start[axis];
    }
    i64 extent(int axis, i64 tiles) const {
      return (tiles - 1) * step[axis] + cells[axis].back() + 1;
    }
  };

  // A frequency of all three axes.
  struct Frequency {
    std::vector<ChannelRun> runs;
    i64 channels = 0;
    i64 channels_before = 0;  // Of the earlier ones with the same frequency in depth.
  };

  struct Areas {
    float *staged, *rows, *input, *products, *half, *planes, *writer;
    Lookahead* lookahead;
  };

  bool is_live(const Part& part, i64 a, i64 b, i64 c) const {
    return part.live[0][a] && part.live[1][b] && part.live[2][c];
  }
  i64 slice_channels(i64 slice) const {
    return std::min(slice_width_, output_.channels() - slice * slice_width_);
  }
  i64 slice_vectors(i64 slice) const {
    return ceil_div(output_.columns(slice_channels(slice)), kLanes);
  }

  void list_frequencies();
  void pack_rows(i64 slice, const Part& part, i64 first, i64 count);

  void run_block(i64 block, i64 first_slice, i64 last_slice);
  void look_ahead(i64 block, Lookahead& lookahead) const;
  void transform_depth(const Part& part, const Blocks::Box& box, const Areas& areas) const;
  void transform_plane(const Part& part, const Blocks::Box& box, i64 a, const Areas& areas) const;
  void multiply_plane(i64 tiles, i64 a, i64 slice, float* planes, const Areas& areas) const;
  void write(const Blocks::Box& box, i64 slice, float* planes, const Areas& areas,
             Output::Writer& writer) const;

  std::vector<Axis> axes_;
  Blocks blocks_;  // Of tiles.
  Output output_;
  std::vector<Part> parts_;
  i64 slice_width_, slices_;  // Output channels are computed a slice at a time.
  i64 input_channels_ = 0, staged_size_ = 0, row_stride_ = 0;
  i64 columns_, chunk_stride_, input_stride_, product_stride_, half_stride_;
  std::vector<Frequency> frequencies_;
  std::vector<i64> weight_offsets_;  // (depth frequencies, slices)
  const float* plain_weights_;       // Valid until `set_up` returns.
  Floats weights_;
};

}  // namespace voxwarp
