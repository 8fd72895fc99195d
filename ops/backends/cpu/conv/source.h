// A channels-last input that is never stored in the form in which a kernel sees it: padding,
// nearest upsampling, a norm's scale and shift and an activation are applied to each row as it is
// read.
#pragma once

#include "conv/lookahead.h"
#include "conv/pointwise.h"

namespace voxwarp {

// `count` pixels along x. Any of them may lie outside the tensor.
struct Row {
  i64 n, z, y, x, count;
};

class Source {
 public:
  explicit Source(const Arguments& arguments);

  i64 channels() const { return channels_; }
  const Triple& size() const { return size_; }
  void prepare() { pointwise_.prepare(); }

  // Writes channels [first, first + width) of each pixel, `stride` apart. Outside is `fill`.
  void read(const Row& row, i64 first, i64 width, float* to, i64 stride, float fill = 0) const;

  // Tells whether `read` only copies. If so, a row that lies inside can be used where it is stored.
  bool is_plain() const { return pointwise_.is_identity() && volume(factors_) == 1; }
  const float* place(const Row& row) const { return stored_row(row) + row.x * channels_; }

  // Returns where the row's pixel 0 is stored, or null if the row is padding.
  const float* stored_row(const Row& row) const;
  // Returns what `read` does to stored pixels, if a transform can do that as it loads.
  std::optional<ShortBeginning> short_beginning(i64 n) const {
    if (factors_[2] > 1 || channels_ % kLanes) return std::nullopt;
    return pointwise_.short_beginning(n);
  }

  // Returns the memory that `read` touches for all channels.
  Lookahead::Span span(const Row& row) const;

  // Starts loading what `read` will need.
  void prefetch(const Row& row, i64 first, i64 width) const;

 private:
  BufferRef x_;
  i64 channels_;
  Triple size_, factors_;
  Pointwise pointwise_;
};

// The parts of a concatenation along the channels.
class Sources {
 public:
  explicit Sources(const Arguments& arguments);

  i64 channels() const { return channels_; }
  void prepare();
  void read(const Row& row, float* to, i64 stride, float fill = 0) const;
  void look_ahead(const Row& row, Lookahead& lookahead) const {
    for (const Source& part : parts_) lookahead.add(part.span(row));
  }
  const Source& first() const { return parts_[0]; }
  bool is_plain() const { return parts_.size() == 1 && first().is_plain(); }

 private:
  std::vector<Source> parts_;
  i64 channels_ = 0;
};

}  // namespace voxwarp
