// A channels-last input that is never stored in the form in which a kernel sees it: padding,
// nearest upsampling, a norm's scale and shift and an activation are applied to each row as it is
// read. It is stored as floats, or as halves with a `Range`.
#pragma once

#include "conv/lookahead.h"
#include "conv/pointwise.h"

namespace voxwarp {

// `count` pixels along x. Any of them may lie outside the tensor.
struct Row {
  i64 n, z, y, x, count;
};

// What is kept beside a tensor of halves: what a stored 1 stands for, and its largest size.
struct Range {
  float unit, peak;
};

class Source {
 public:
  explicit Source(const Arguments& arguments);

  i64 channels() const { return channels_; }
  const Triple& size() const { return size_; }
  bool has_halves() const { return range_ != nullptr; }
  float unit() const { return range_ ? range_->data<Range>()->unit : 1; }
  void prepare() { pointwise_.prepare(unit()); }

  // Returns a size that no finite value which `read` gives exceeds. It has to scan stored floats.
  double bound() const;

  // Writes channels [first, first + width) of each pixel, `stride` apart. Outside is `fill`.
  void read(Row row, i64 first, i64 width, float* to, i64 stride, float fill = 0) const;

  // Tells whether `read` only copies, apart from padding. If so, a row that lies inside can be used
  // where it is stored.
  bool is_plain() const { return pointwise_.is_identity() && volume(factors_) == 1; }
  const float* place(const Row& row) const {
    return x_->data() + row_start(row) + row.x * channels_;
  }

  // Returns the index of the item at which the row's pixel 0 is stored, or -1 if it is padding.
  i64 row_start(const Row& row) const;
  const void* item(i64 index) const { return x_->data<char>() + index * (range_ ? 2 : 4); }

  // Returns the first of the row's pixels that lies inside along x, and the one after the last.
  std::pair<i64, i64> inside(const Row& row) const {
    return {std::max<i64>(-row.x, 0), std::min(row.count, size_[2] * factors_[2] - row.x)};
  }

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
  BufferRef x_, range_;  // There is a range if the items are halves.
  i64 images_, channels_;
  Triple size_, factors_;
  Triple origin_;  // Where `read` finds pixel 0.
  Pointwise pointwise_;
};

// The parts of a concatenation along the channels.
class Sources {
 public:
  explicit Sources(const Arguments& arguments);

  i64 channels() const { return channels_; }
  void prepare();
  double bound() const;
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
