// Aligned memory for packed weights and for each thread's intermediate results.
#pragma once

#include <array>
#include <cstddef>

#include "core/simd.h"

namespace voxwarp {

// Zeroed floats, aligned to a cache line, and on huge pages when there are many.
class Floats {
 public:
  Floats() = default;
  explicit Floats(i64 count);
  Floats(Floats&& other) noexcept { *this = std::move(other); }
  Floats& operator=(Floats&& other) noexcept {
    std::swap(data_, other.data_), std::swap(count_, other.count_);
    return *this;
  }
  ~Floats();

  float* data() const { return data_; }
  i64 size() const { return count_; }

 private:
  float* data_ = nullptr;
  i64 count_ = 0;
};

void divide_scratch(const i64* counts, float** parts, int n);

// Returns areas of at least these many floats, each with a vector to spare at its end. They belong
// to the calling thread until it asks again, and hold whatever was left in them.
template <class... Counts>
std::array<float*, sizeof...(Counts)> scratch(Counts... counts) {
  const i64 sizes[] = {static_cast<i64>(counts)...};
  std::array<float*, sizeof...(Counts)> parts;
  divide_scratch(sizes, parts.data(), sizeof...(Counts));
  return parts;
}

// Returns a stride of at least `count` floats. It is an odd number of cache lines, so that rows
// this far apart fall into different cache sets.
constexpr i64 spread(i64 count) { return (ceil_div(count, 16) | 1) * 16; }

}  // namespace voxwarp
