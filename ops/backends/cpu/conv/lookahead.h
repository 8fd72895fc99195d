// Fetches memory that will be read soon, a little at a time while the arithmetic runs.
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

  // Fetch at `next`, and add `step` to it. At `end` or a little past it, call `turn`.
  struct Cursor {
    std::uintptr_t next, end, step;
  };

  // What doesn't fit in the list is not fetched.
  void add(Span span) {
    if (span.floats > 0 && count_ < kMost) spans_[count_++] = span, floats_ += span.floats;
  }

  // Divides what was added over this many fetches, of at most a cache line each.
  void pace(i64 fetches) {
    step_ = std::min(ceil_div(4 * (floats_ + count_ * kSlack), fetches), kLineBytes);
  }

  // Divides what was added over this many units of work, for loops with no room for a cursor.
  // `fetch` then takes the share of some units.
  void pace_bursts(i64 units) { step_ = ceil_div(4 * floats_ + count_ * kLineBytes, units); }
  VOXWARP_INLINE void fetch(i64 units) {
    if ((due_ += units * step_) >= kLineBytes) fetch_due();
  }

  // Moves on to the next span. After the last, the cursor rests on memory that is at hand.
  VOXWARP_INLINE Cursor turn() {
    if (next_ == count_) return {reinterpret_cast<std::uintptr_t>(this), UINTPTR_MAX, 0};
    const Span span = spans_[next_++];
    const auto first = reinterpret_cast<std::uintptr_t>(span.first);
    return {first, first + 4 * span.floats, static_cast<std::uintptr_t>(step_)};
  }

  Cursor cursor = {};

 private:
  VOXWARP_INLINE void fetch_due() {
    for (due_ = std::min(due_, kBurst); due_ >= kLineBytes; due_ -= kLineBytes) {
      if (cursor.next >= cursor.end) {
        if (next_ == count_) return void(step_ = due_ = 0);
        cursor = turn();
      }
      __builtin_prefetch(reinterpret_cast<const void*>(cursor.next), 0, 2);
      cursor.next += kLineBytes;
    }
  }

  static constexpr i64 kLineBytes = 64, kMost = 512;
  static constexpr i64 kBurst = 48 * kLineBytes;  // More at once would wait for each other.
  static constexpr i64 kSlack = 32;               // Floats by which a cursor overshoots a span.

  i64 count_ = 0, next_ = 0, floats_ = 0, step_ = 0, due_ = 0;
  Span spans_[kMost];
};

}  // namespace voxwarp
