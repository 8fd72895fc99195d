#include "conv/source.h"

#include <algorithm>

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

}  // namespace

Source::Source(const Arguments& a)
    : x_(a.buffer("x")),
      channels_(a.integer("channels")),
      size_(a.triple("size")),
      factors_(a.triple("factors")),
      pointwise_(a, channels_) {}

const float* Source::stored_row(const Row& row) const {
  if (row.z < 0 || row.y < 0) return nullptr;
  const i64 z = factors_[0] == 1 ? row.z : row.z / factors_[0];
  const i64 y = factors_[1] == 1 ? row.y : row.y / factors_[1];
  if (z >= size_[0] || y >= size_[1]) return nullptr;
  return x_->data() + ((row.n * size_[0] + z) * size_[1] + y) * size_[2] * channels_;
}

void Source::read(const Row& row, i64 first, i64 width, float* to, i64 stride, float fill) const {
  const float* from = stored_row(row);
  const i64 factor = factors_[2];
  const i64 begin = std::max<i64>(row.x, 0), end = std::min(row.x + row.count, size_[2] * factor);
  if (!from || begin >= end) return fill_pixels(to, stride, row.count, width, fill);
  fill_pixels(to, stride, begin - row.x, width, fill);
  for (i64 x = begin; x < std::min(begin + factor, end); ++x) {
    const i64 stored = factor == 1 ? x : x / factor;
    const i64 count = factor == 1 ? end - x : ceil_div(end - x, factor);
    pointwise_.apply(row.n, first,
                     {from + stored * channels_ + first, channels_, to + (x - row.x) * stride,
                      stride * factor, count, width});
  }
  fill_pixels(to + (end - row.x) * stride, stride, row.x + row.count - end, width, fill);
}

Lookahead::Span Source::span(const Row& row) const {
  const float* from = stored_row(row);
  if (!from) return {};
  const i64 begin = std::max<i64>(row.x, 0) / factors_[2];
  const i64 end = std::min(ceil_div(row.x + row.count, factors_[2]), size_[2]);
  return {from + begin * channels_, (end - begin) * channels_};
}

void Source::prefetch(const Row& row, i64 first, i64 width) const {
  const auto [from, floats] = span(row);
  const i64 step = width == channels_ ? floats : channels_;
  if (width == channels_) width = floats;
  for (i64 pixel = 0; pixel < floats; pixel += step) {
    for (i64 c = 0; c < width; c += 16) __builtin_prefetch(from + pixel + first + c, 0, 2);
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

void Sources::read(const Row& row, float* to, i64 stride, float fill) const {
  for (const Source& part : parts_) {
    part.read(row, 0, part.channels(), to, stride, fill);
    to += part.channels();
  }
}

}  // namespace voxwarp
