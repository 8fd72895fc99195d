#include "conv/output.h"

#include <algorithm>
#include <numeric>

#include "core/pool.h"

namespace voxwarp {

constexpr i64 kLineFloats = 16;  // In a cache line.

Blocks::Blocks(const Arguments& a, const Triple& extent)
    : extent(extent), block(a.triple("block")) {
  for (int axis = 0; axis < 3; ++axis) counts[axis] = ceil_div(extent[axis], block[axis]);
  total = a.child("output").integer("images") * volume(counts);
  wave = a.has("wave") ? a.integer("wave") : total;
}

Blocks::Box Blocks::box(i64 index) const {
  Box box;
  for (int axis = 2; axis >= 0; --axis) {
    box.origin[axis] = index % counts[axis] * block[axis];
    box.size[axis] = std::min(block[axis], extent[axis] - box.origin[axis]);
    index /= counts[axis];
  }
  box.n = index;
  return box;
}

// Chooses into how many groups to divide `slices` of the channels, so that every thread has work.
static i64 slice_groups(i64 blocks, i64 slices) {
  // Each group reads the block's input again, which is put at a quarter of a slice's work.
  const auto time = [&](i64 groups) {
    return ceil_div(blocks * groups, thread_count()) * (ceil_div(slices, groups) + 0.25);
  };
  i64 best = 1;
  for (i64 groups = 2; groups <= slices; ++groups) {
    if (time(groups) < time(best)) best = groups;
  }
  return best;
}

void Blocks::run(i64 slices, const std::function<void(i64, i64, i64)>& body) const {
  for (i64 done = 0; done < total; done += wave) {
    const i64 count = std::min(wave, total - done), groups = slice_groups(count, slices);
    parallel_for(count * groups, [&](i64 task) {
      const i64 group = task % groups;
      body(done + task / groups, slices * group / groups, slices * (group + 1) / groups);
    });
  }
}

Output::Output(const Arguments& a, const Blocks& blocks)
    : y_(a.buffer("y")),
      moments_(a.buffer("moments")),
      images_(a.integer("images")),
      channels_(a.integer("channels")),
      size_(a.triple("size")),
      pointwise_(a, channels_),
      has_offsets_(a.has("has_offsets") && a.integer("has_offsets")),
      streamed_(y_ && images_ * volume(size_) * channels_ * 4 >= kStreamBytes),
      repeats_(kLineFloats / std::gcd(channels_, kLineFloats)) {
  if (a.has("other")) other_.emplace(a.child("other"));
  if (a.has("gain_bias")) {
    gain_bias_ = a.reals("gain_bias");
    gain_bias_.resize(channels_ + kLanes);
  }
  if (!moments_) return;
  block_sums_.resize(blocks.total * 2 * channels_);
  repeated_bias_.resize(repeats_ * channels_);
}

i64 Output::scratch_size(i64 pixels) const {
  return 4 * round_up(repeats_ * channels_, kLanes) + (other_ ? pixels * channels_ : 0);
}

bool Output::has_short_ending() const {
  return !moments_ && !streamed_ && gain_bias_.empty() && pointwise_.is_short() &&
         (!other_ || other_->is_plain());
}

ShortEnding Output::short_ending(const Row& row, i64 channel) const {
  ShortEnding ending = pointwise_.short_ending(channel);
  if (other_) ending.addend = other_->place(row) + channel;
  return ending;
}

void Output::prepare() {
  pointwise_.prepare();
  if (other_) other_->prepare();
  if (const float* bias = pointwise_.short_ending(0).bias; bias && moments_) {
    for (i64 i = 0; i < repeats_; ++i) std::copy_n(bias, channels_, &repeated_bias_[i * channels_]);
  }
}

void Output::finish() {
  if (!moments_) return;
  const i64 width = 2 * channels_, blocks = block_sums_.size() / width / images_;
  for (i64 n = 0; n < images_; ++n) {
    double* total = moments_->data<double>() + n * width;
    std::fill_n(total, width, 0.0);
    for (i64 block = n * blocks; block < (n + 1) * blocks; ++block) {
      for (i64 c = 0; c < width; ++c) total[c] += block_sums_[block * width + c];
    }
    for (i64 c = 0; c < width; ++c) total[c] /= volume(size_);
  }
}

Output::Writer::Writer(Output& output, i64 block, i64 first, i64 last, float* scratch)
    : output_(output), block_(block), first_(first), last_(last) {
  const i64 columns = round_up(output.repeats_ * output.channels_, kLanes);
  count_ = scratch, pivot_ = count_ + columns, sum_ = pivot_ + columns, squares_ = sum_ + columns;
  other_ = squares_ + columns;
  if (output.moments_) std::fill(count_, other_, 0.0f);
}

Output::Writer::~Writer() {
  if (output_.streamed_) stream_fence();
  if (!output_.moments_) return;
  const i64 channels = output_.channels_;
  double* sums = &output_.block_sums_[block_ * 2 * channels];
  for (i64 c = first_; c < last_; ++c) {
    double sum = 0, squares = 0;
    for (i64 at = c; at < output_.repeats_ * channels; at += channels) {
      const double pivot = pivot_[at];
      sum += sum_[at] + count_[at] * pivot;
      squares += squares_[at] + (2.0 * sum_[at] + count_[at] * pivot) * pivot;
    }
    sums[c] = sum, sums[channels + c] = squares;
  }
}

void Output::Writer::add_moments(const float* values, i64 stride, i64 count, i64 column,
                                 i64 width) {
  for (i64 c = 0; c < width && count > 0; c += kLanes) {
    const i64 at = column + c, lanes = std::min<i64>(kLanes, width - c);
    const float* from = values + c;
    const Vec seen = load(count_ + at, lanes);
    const Vec pivot = seen == 0 ? load(from, lanes) : load(pivot_ + at, lanes);
    Vec sum[2] = {}, squares[2] = {};
    i64 i = 0;
    for (; lanes == kLanes && i + 2 <= count; i += 2) {
      for (int j = 0; j < 2; ++j) {
        const Vec distance = load(from + (i + j) * stride) - pivot;
        sum[j] += distance, squares[j] += distance * distance;
      }
    }
    for (; i < count; ++i) {
      const Vec distance = load(from + i * stride, lanes) - pivot;
      sum[0] += distance, squares[0] += distance * distance;
    }
    store(count_ + at, seen + static_cast<float>(count), lanes);
    store(pivot_ + at, pivot, lanes);
    store(sum_ + at, load(sum_ + at, lanes) + (sum[0] + sum[1]), lanes);
    store(squares_ + at, load(squares_ + at, lanes) + (squares[0] + squares[1]), lanes);
  }
}

// Adds the bias, sums the moments and stores in one pass, as is usual before a norm. `width` is a
// whole number of cache lines.
template <bool Streamed>
void Output::Writer::write_with_moments(const float* sums, float* y, i64 count, i64 channel,
                                        i64 width) {
  constexpr int kVectors = kLineFloats / kLanes;
  const i64 stride = output_.repeats_ * output_.channels_;
  for (i64 c = 0; c < width; c += kLineFloats) {
    Vec bias[kVectors], pivot[kVectors], sum[kVectors] = {}, squares[kVectors] = {};
    for (i64 v = 0, at = channel + c; v < kVectors; ++v, at += kLanes) {
      bias[v] = load(&output_.repeated_bias_[at]);
      pivot[v] = load(count_ + at) == 0 ? load(sums + c + v * kLanes) + bias[v] : load(pivot_ + at);
    }
    for (i64 i = 0; i < count; ++i) {
      VOXWARP_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vec x = load(sums + i * width + c + v * kLanes) + bias[v], distance = x - pivot[v];
        sum[v] += distance, squares[v] += distance * distance;
        float* to = y + i * stride + c + v * kLanes;
        Streamed ? stream(to, x) : store(to, x);
      }
    }
    for (i64 v = 0, at = channel + c; v < kVectors; ++v, at += kLanes) {
      store(count_ + at, load(count_ + at) + static_cast<float>(count));
      store(pivot_ + at, pivot[v]);
      store(sum_ + at, load(sum_ + at) + sum[v]);
      store(squares_ + at, load(squares_ + at) + squares[v]);
    }
  }
}

void Output::Writer::write(Row row, i64 channel, i64 width, float* sums) {
  const Output& o = output_;
  row.count = std::min(row.count, o.size_[2] - row.x);
  if (row.z >= o.size_[0] || row.y >= o.size_[1] || row.count <= 0) return;

  const bool whole = width == o.channels_;
  const bool lines = (o.channels_ | channel | width) % kLineFloats == 0;
  if ((lines || whole) && o.moments_ && o.y_ && !o.other_ && o.pointwise_.is_linear()) {
    const i64 count = row.count / o.repeats_, merged = o.repeats_ * width;
    float* y = o.place(row) + channel;
    const bool streamed = o.streamed_ && reinterpret_cast<std::uintptr_t>(y) % 64 == 0;
    // Writes a few pixels at a time, so that each one's cache lines reach memory together.
    for (i64 i = 0, step = merged > 32 ? 8 : count; i < count; i += step) {
      const auto write =
          streamed ? &Writer::write_with_moments<true> : &Writer::write_with_moments<false>;
      (this->*write)(sums + i * merged, y + i * o.repeats_ * o.channels_, std::min(step, count - i),
                     channel, merged);
    }
    sums += count * merged, row.x += count * o.repeats_, row.count -= count * o.repeats_;
    if (row.count == 0) return;
  }

  const float* addend = nullptr;
  if (o.other_ && o.other_->is_plain() && width == o.channels_ && o.gain_bias_.empty()) {
    addend = o.other_->place(row);
  } else if (o.other_) {
    o.other_->read(row, channel, width, other_, width);
    o.other_->prefetch({row.n, row.z, row.y + 1, row.x, row.count}, channel, width);
    addend = other_;
  }
  if (!o.gain_bias_.empty()) {
    for (i64 i = 0; i < row.count; ++i) {
      const float *gain = sums + i * o.columns(width), *offset = gain + width;
      float* x = other_ + i * width;
      for (i64 c = 0; c < width; c += kLanes) {
        const Vec scale = load(gain + c) + load(&o.gain_bias_[channel + c]);
        const Vec shift = o.has_offsets_ ? load(offset + c) : Vec{};
        store(x + c, load(x + c) * scale + shift, std::min<i64>(kLanes, width - c));
      }
    }
    sums = other_, addend = nullptr;
  }

  float* y = o.y_ ? o.place(row) + channel : nullptr;
  const bool streamed = o.streamed_ && (whole || lines);
  float* result = y && !streamed ? y : sums;
  const i64 stride = result == y ? o.channels_ : width;
  o.pointwise_.apply(row.n, channel, {sums, width, result, stride, row.count, width, addend});

  if (o.moments_ && whole) {
    const i64 merged = o.repeats_ * width, count = row.count / o.repeats_;
    add_moments(result, merged, count, 0, merged);
    add_moments(result + count * merged, 0, 1, 0, row.count * width - count * merged);
  } else if (o.moments_) {
    add_moments(result, stride, row.count, channel, width);
  }

  if (streamed && whole) {
    stream_copy(y, result, row.count * width * 4);
  } else if (streamed) {
    for (i64 i = 0; i < row.count; ++i) {
      stream_copy(y + i * o.channels_, result + i * width, width * 4);
    }
  }
}

}  // namespace voxwarp
