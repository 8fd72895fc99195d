#include "conv/source.h"

#include <algorithm>

#include "core/pool.h"

namespace voxwarp {
namespace {

void fill_pixels(float* to, i64 stride, i64 count, i64 width, float value) {
  if (stride == width) width *= count, count = count > 0;
  for (i64 i = 0; i < count; ++i, to += stride) {
    i64 c = 0;
    for (; c + kLanes <= width; c += kLanes) store(to + c, splat(value));
    if (c < width) store(to + c, splat(value), width - c);
  }
}

float finite_peak(const float* values, i64 count) {
  constexpr i64 kGrain = 1 << 15;
  std::vector<float> peaks(ceil_div(count, kGrain));
  parallel_ranges(count, kGrain, [&](i64 begin, i64 end) {
    Vec peak{};
    for (i64 i = begin; i < end; i += kLanes) {
      const Vec size = vabs(i + kLanes <= end ? load(values + i) : load(values + i, end - i));
      peak = vmax(size < __builtin_inff() ? size : Vec{}, peak);
    }
    peaks[begin / kGrain] = largest_lane(peak);
  });
  return *std::max_element(peaks.begin(), peaks.end());
}

}  // namespace

Source::Source(const Arguments& a)
    : x_(a.buffer("x")),
      range_(a.buffer("range")),
      images_(a.integer("images")),
      channels_(a.integer("channels")),
      size_(a.triple("size")),
      factors_(a.triple("factors")),
      origin_(a.triple("origin")),
      pointwise_(a, channels_, range_ != nullptr) {}

double Source::bound() const {
  return pointwise_.bound(range_ ? range_->data<Range>()->peak
                                 : finite_peak(x_->data(), images_ * volume(size_) * channels_));
}

i64 Source::row_start(const Row& row) const {
  if (row.z < 0 || row.y < 0) return -1;
  const i64 z = factors_[0] == 1 ? row.z : row.z / factors_[0];
  const i64 y = factors_[1] == 1 ? row.y : row.y / factors_[1];
  if (z >= size_[0] || y >= size_[1]) return -1;
  return ((row.n * size_[0] + z) * size_[1] + y) * size_[2] * channels_;
}

void Source::read(Row row, i64 first, i64 width, float* to, i64 stride, float fill) const {
  row.z -= origin_[0], row.y -= origin_[1], row.x -= origin_[2];
  const i64 start = row_start(row), factor = factors_[2];
  const auto [begin, end] = inside(row);
  if (start < 0 || begin >= end) return fill_pixels(to, stride, row.count, width, fill);
  fill_pixels(to, stride, begin, width, fill);
  for (i64 i = begin; i < std::min(begin + factor, end); ++i) {
    const i64 x = row.x + i, stored = factor == 1 ? x : x / factor;
    const i64 count = factor == 1 ? end - i : ceil_div(end - i, factor);
    pointwise_.apply(row.n, first,
                     {item(start + stored * channels_ + first), channels_, to + i * stride,
                      stride * factor, count, width});
  }
  fill_pixels(to + end * stride, stride, row.count - end, width, fill);
}

Lookahead::Span Source::span(const Row& row) const {
  const i64 start = row_start(row);
  if (start < 0) return {};
  i64 begin = std::max<i64>(row.x, 0), end = row.x + row.count;
  if (factors_[2] > 1) begin /= factors_[2], end = ceil_div(end, factors_[2]);
  const i64 items = (std::min(end, size_[2]) - begin) * channels_;
  return {static_cast<const float*>(item(start + begin * channels_)), range_ ? items / 2 : items};
}

void Source::prefetch(const Row& row, i64 first, i64 width) const {
  const auto [from, floats] = span(row);
  const i64 size = range_ ? 2 : 4, bytes = 4 * floats;
  const i64 step = width == channels_ ? bytes : channels_ * size;
  const i64 length = width == channels_ ? bytes : width * size;
  for (i64 pixel = 0; pixel < bytes; pixel += step) {
    const char* at = reinterpret_cast<const char*>(from) + pixel + first * size;
    for (i64 c = 0; c < length; c += 64) __builtin_prefetch(at + c, 0, 2);
  }
}

Sources::Sources(const Arguments& arguments) {
  for (const Arguments& part : arguments.children("sources")) {
    channels_ += parts_.emplace_back(part).channels();
  }
}

void Sources::prepare() {
  for (Source& part : parts_) part.prepare();
}

double Sources::bound() const {
  double size = 0;
  for (const Source& part : parts_) size = std::max(size, part.bound());
  return size;
}

void Sources::read(const Row& row, float* to, i64 stride, float fill) const {
  for (const Source& part : parts_) {
    part.read(row, 0, part.channels(), to, stride, fill);
    to += part.channels();
  }
}

}  // namespace voxwarp
