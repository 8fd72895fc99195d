// Memory that will be read soon, fetched a little at a time while the arithmetic runs.
#pragma once

#include <algorithm>

#include "core/simd.h"

namespace voxwarp {

class Lookahead {
 public:
  struct Span {
    const float* first;
    i64 floats;
  };

  // What doesn't fit in the list is not fetched.
  void add(Span span) {
    if (span.floats > 0 && count_ < kMost) spans_[count_++] = span, floats_ += span.floats;
  }

  // Divides what was added over this many calls of `fetch`.
  void pace(i64 calls) { lines_ = std::min(ceil_div(floats_ / kLine + count_, calls), kBurst); }

  void fetch() {
    for (i64 i = 0; i < lines_ && next_ < count_; ++i) {
      Span& span = spans_[next_];
      __builtin_prefetch(span.first, 0, 2);
      span.first += kLine;
      if ((span.floats -= kLine) <= 0) ++next_;
    }
  }

 private:
  // More lines at once would wait for each other.
  static constexpr i64 kLine = 16, kMost = 512, kBurst = 48;

  Span spans_[kMost];
  i64 count_ = 0, next_ = 0, floats_ = 0, lines_ = 0;
};

}  // namespace voxwarp
