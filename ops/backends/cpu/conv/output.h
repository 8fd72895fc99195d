// Turns a kernel's sums into its channels-last result: adds the bias, then a residual or SPADE's
// modulation, activates, and sums the result's moments for a norm that follows.
//
// The result may be stored as halves. Their unit is chosen anew in each run, from the inputs'
// measured peaks and the sizes of the weights, so that no result can overflow.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "conv/source.h"

namespace voxwarp {

// The kernel's work, cut into boxes of positions. The cut never depends on the number of threads,
// and so neither do the moments, which are summed box by box.
//
// A dilated convolution is a plain one on each lattice of pixels that lie a dilation apart. A box
// may then have the positions of one lattice, and be empty.
struct Blocks {
  struct Box {
    i64 n;
    Triple origin, size, lattice;
  };

  Blocks(const Arguments& kernel, const Triple& extent);
  Box box(i64 index) const;

  // Makes the boxes smaller until there are `wanted`. Only for a kernel that sums no moments.
  void divide(i64 wanted);

  // Calls body(block, first, last) on all threads, for ranges that cover the channels' `slices`.
  // Each `wave` of blocks is done before the next begins (waves.py). By default there is one.
  void run(i64 slices, const std::function<void(i64, i64, i64)>& body) const;

  Triple extent, block, counts;
  Triple lattices, longer;  // Along each axis: all, and those that are not a position short.
  i64 total, wave;
};

class Output {
 public:
  Output(const Arguments& arguments, const Blocks& blocks);

  i64 channels() const { return channels_; }
  const Triple& size() const { return size_; }
  bool has_moments() const { return moments_ != nullptr; }

  // Counts a pixel's sums. With offsets there are two a channel: all gains, then all offsets.
  i64 columns(i64 channels) const { return has_offsets_ ? 2 * channels : channels; }

  // Counts the floats that a `Writer` needs for rows of up to `pixels`.
  i64 scratch_size(i64 pixels) const;

  // `input_bound` is called only if the result is stored as halves.
  // `added` is the size of what the kernel itself adds to the sums.
  void prepare(const std::function<double()>& input_bound, double added = 0);
  void finish();

  // With a `ShortEnding`, a kernel may write to `place` itself instead of through a `Writer`.
  bool has_short_ending() const;
  ShortEnding short_ending(const Row& row, i64 channel) const;
  float* place(const Row& row) const { return y_->data() + start(row); }

  // Writes channels [first, last) of one block.
  class Writer {
   public:
    Writer(Output& output, i64 block, i64 first, i64 last, float* scratch);
    ~Writer();

    // `sums` has `columns(width)` floats a pixel, and is overwritten. The part of the row that lies
    // past the end of the tensor is dropped.
    void write(Row row, i64 channel, i64 width, float* sums);

   private:
    template <class Item>
    void write_with_moments(const float* sums, Item* y, i64 stride, i64 count, i64 channel,
                            i64 width);
    template <bool Streamed, class Item>
    void write_lines(const float* sums, Item* y, i64 stride, i64 count, i64 channel, i64 width);
    void copy_out(const Row& row, i64 channel, i64 width, const float* values);
    template <bool Streamed>
    void store_halves(const float* values, Half* y, i64 stride, i64 count, i64 width);
    void add_moments(const float* values, i64 stride, i64 count, i64 column, i64 width);

    Output& output_;
    i64 block_, first_, last_;
    // For each column these hold the number of values, the first value (the pivot), and the sums of
    // the distances from it and of their squares. The pivot keeps a large mean from swamping a
    // small variance.
    float *count_, *pivot_, *sum_, *squares_;
    float* other_;
    Vec peak_{};
  };

 private:
  i64 start(const Row& row) const {
    return (((row.n * size_[0] + row.z) * size_[1] + row.y) * size_[2] + row.x) * channels_;
  }

  BufferRef y_, moments_;  // Either may be null. Moments are doubles: (images, 2, channels).
  i64 images_, channels_;
  Triple size_;
  Pointwise pointwise_;  // Its scale is 1.
  std::optional<Source> other_;
  std::vector<float> gain_bias_;  // If there is one, the sums multiply `other_`; else it is added.
  bool has_offsets_, streamed_;
  i64 line_items_;  // In a cache line.
  i64 repeats_;     // Pixels that together fill whole cache lines.
  std::vector<float> repeated_bias_;
  std::vector<double> block_sums_;
  BufferRef range_;  // There is one if the result is stored as halves.
  float gain_;       // No sum is larger than the largest input times this.
  float unit_ = 1;
  std::atomic<float> peak_{0};
};

}  // namespace voxwarp
