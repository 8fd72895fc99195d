#include "conv/output.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/pool.h"

namespace voxwarp {

constexpr i64 kLineBytes = 64;

Blocks::Blocks(const Arguments& a, const Triple& extent)
    : extent(extent),
      block(a.triple("block")),
      lattices(a.has("lattices") ? a.triple("lattices") : Triple{1, 1, 1}),
      longer(a.has("lattices") ? a.triple("longer_lattices") : lattices) {
  for (int axis = 0; axis < 3; ++axis) {
    counts[axis] = ceil_div(extent[axis], block[axis]) * lattices[axis];
  }
  total = a.child("output").integer("images") * volume(counts);
  wave = a.has("wave") ? a.integer("wave") : total;
}

void Blocks::divide(i64 wanted) {
  while (wave == total && total < wanted && volume(block) > 1) {
    const int axis = std::max_element(block.begin(), block.end()) - block.begin();
    const i64 others = total / counts[axis];
    block[axis] = ceil_div(block[axis], 2);
    counts[axis] = ceil_div(extent[axis], block[axis]) * lattices[axis];
    wave = total = others * counts[axis];
  }
}

Blocks::Box Blocks::box(i64 index) const {
  Box box;
  for (int axis = 2; axis >= 0; --axis) {
    box.lattice[axis] = index % lattices[axis];
    box.origin[axis] = index % counts[axis] / lattices[axis] * block[axis];
    const i64 end = extent[axis] - (box.lattice[axis] >= longer[axis]);
    box.size[axis] = std::min(block[axis], end - box.origin[axis]);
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
      streamed_(y_ &&
                images_ * volume(size_) * channels_ * (a.has("range") ? 2 : 4) >= kStreamBytes),
      line_items_(kLineBytes / (a.has("range") ? 2 : 4)),
      repeats_(line_items_ / std::gcd(channels_, line_items_)),
      range_(a.buffer("range")),
      gain_(range_ ? a.real("gain") : 0) {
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
  return !moments_ && !streamed_ && !range_ && gain_bias_.empty() && pointwise_.is_short() &&
         (!other_ || other_->is_plain());
}

ShortEnding Output::short_ending(const Row& row, i64 channel) const {
  ShortEnding ending = pointwise_.short_ending(channel);
  if (other_) ending.addend = other_->place(row) + channel;
  return ending;
}

void Output::prepare(const std::function<double()>& input_bound, double added) {
  pointwise_.prepare();
  if (other_) other_->prepare();
  if (const float* bias = pointwise_.short_ending(0).bias; bias && moments_) {
    for (i64 i = 0; i < repeats_; ++i) std::copy_n(bias, channels_, &repeated_bias_[i * channels_]);
  }
  if (!range_) return;
  const double sums = gain_ * input_bound() + added, other = other_ ? other_->bound() : 0;
  double size = sums + other;
  if (!gain_bias_.empty()) {
    float bias = 0;
    for (float each : gain_bias_) bias = std::max(bias, std::abs(each));
    size = other * (sums + bias) + has_offsets_ * sums;
  }
  // The bound becomes less than 2^15, which is half of the largest float16.
  const int exponent = std::ilogb(std::fmin(std::fmax(pointwise_.bound(size), 0x1p-80), 0x1p127));
  unit_ = std::ldexp(1.0f, exponent - 14), peak_ = 0;
}

void Output::finish() {
  if (range_) *range_->data<Range>() = {unit_, std::fmin(peak_, unit_ * 65504)};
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
  const float peak = largest_lane(peak_);
  for (float seen = output_.peak_;
       seen < peak && !output_.peak_.compare_exchange_weak(seen, peak);) {
  }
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
// whole number of cache lines. Moments are those of the values as they are stored: a norm of a
// constant channel would otherwise blow the rounding up.
template <bool Streamed, class Item>
void Output::Writer::write_lines(const float* sums, Item* y, i64 stride, i64 count, i64 channel,
                                 i64 width) {
  constexpr int kItems = kLineBytes / sizeof(Item), kVectors = kItems / kLanes;
  const Vec scale = splat(1 / output_.unit_);
  constexpr bool shortens = sizeof(Item) == 2;
  Vec peak = peak_;
  for (i64 c = 0; c < width; c += kItems) {
    Vec bias[kVectors], pivot[kVectors], sum[kVectors] = {}, squares[kVectors] = {};
    for (i64 v = 0, at = channel + c; v < kVectors; ++v, at += kLanes) {
      bias[v] = load(&output_.repeated_bias_[at]);
      const Vec first = load(sums + c + v * kLanes) + bias[v];
      pivot[v] = load(count_ + at) == 0 ? (shortens ? shorten(first) : first) : load(pivot_ + at);
    }
    for (i64 i = 0; i < count; ++i) {
      VOXWARP_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Vec x = load(sums + i * width + c + v * kLanes) + bias[v];
        if (shortens) x = shorten(x);
        const Vec distance = x - pivot[v];
        sum[v] += distance, squares[v] += distance * distance;
        if constexpr (sizeof(Item) == 2) peak = vmax(vabs(x), peak), x *= scale;
        Item* to = y + i * stride + c + v * kLanes;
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
  peak_ = peak;
}

template <class Item>
void Output::Writer::write_with_moments(const float* sums, Item* y, i64 stride, i64 count,
                                        i64 channel, i64 width) {
  if (!output_.streamed_ || reinterpret_cast<std::uintptr_t>(y) % kLineBytes) {
    return write_lines<false>(sums, y, stride, count, channel, width);
  }
  // Writes a few pixels at a time, so that each one's cache lines reach memory together.
  for (i64 i = 0, step = width * sizeof(Item) > 2 * kLineBytes ? 8 : count; i < count; i += step) {
    write_lines<true>(sums + i * width, y + i * stride, stride, std::min(step, count - i), channel,
                      width);
  }
}

template <bool Streamed>
void Output::Writer::store_halves(const float* values, Half* y, i64 stride, i64 count, i64 width) {
  const Vec scale = splat(1 / output_.unit_);
  Vec peak = peak_;
  for (i64 i = 0; i < count; ++i, values += width, y += stride) {
    i64 c = 0;
    for (; c + 2 * kLanes <= width; c += 2 * kLanes) {
      const Vec a = load(values + c), b = load(values + c + kLanes);
      peak = vmax(vabs(a), vmax(vabs(b), peak));
      Streamed ? stream(y + c, a * scale) : store(y + c, a * scale);
      Streamed ? stream(y + c + kLanes, b * scale) : store(y + c + kLanes, b * scale);
    }
    if (c + kLanes <= width) {
      const Vec x = load(values + c);
      peak = vmax(vabs(x), peak), store(y + c, x * scale), c += kLanes;
    }
    if (c < width) {
      const Vec x = load(values + c, width - c);
      peak = vmax(vabs(x), peak), store(y + c, x * scale, width - c);
    }
  }
  peak_ = peak;
}

// Stores finished values, which lie side by side.
void Output::Writer::copy_out(const Row& row, i64 channel, i64 width, const float* values) {
  const Output& o = output_;
  const i64 start = o.start(row) + channel, stride = o.channels_;
  const bool joined = stride == width;
  const i64 count = joined ? 1 : row.count, length = joined ? row.count * width : width;
  const bool lines = (start | length | (joined ? 0 : stride)) % o.line_items_ == 0;
  if (o.range_) {
    Half* y = o.y_->data<Half>() + start;
    return o.streamed_ && lines ? store_halves<true>(values, y, stride, count, length)
                                : store_halves<false>(values, y, stride, count, length);
  }
  float* y = o.y_->data() + start;
  for (i64 i = 0; i < count; ++i, y += stride, values += length) {
    if (o.streamed_ && (joined || lines)) {
      stream_copy(y, values, length * 4);
      continue;
    }
    i64 c = 0;
    for (; c + kLanes <= length; c += kLanes) store(y + c, load(values + c));
    if (c < length) store(y + c, load(values + c, length - c), length - c);
  }
}

void Output::Writer::write(Row row, i64 channel, i64 width, float* sums) {
  const Output& o = output_;
  row.count = std::min(row.count, o.size_[2] - row.x);
  if (row.z >= o.size_[0] || row.y >= o.size_[1] || row.count <= 0) return;

  const bool whole = width == o.channels_;
  const bool lines = (o.channels_ | channel | width) % o.line_items_ == 0;
  const bool before_norm = o.moments_ && o.y_ && !o.other_ && o.pointwise_.is_linear();
  if ((lines || whole) && before_norm && row.count >= o.repeats_) {
    const i64 count = row.count / o.repeats_, merged = o.repeats_ * width;
    const i64 stride = o.repeats_ * o.channels_, done = count * o.repeats_;
    if (o.range_) {
      write_with_moments(sums, o.y_->data<Half>() + o.start(row) + channel, stride, count, channel,
                         merged);
    } else {
      write_with_moments(sums, o.place(row) + channel, stride, count, channel, merged);
    }
    sums += count * merged, row.x += done, row.count -= done;
    if (row.count == 0) return;
  }

  const float* addend = nullptr;
  if (o.other_ && o.other_->is_plain() && whole && o.gain_bias_.empty()) {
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

  const bool in_tensor = o.y_ && !o.range_ && !(o.streamed_ && (whole || lines));
  float* result = in_tensor ? o.place(row) + channel : sums;
  const i64 stride = in_tensor ? o.channels_ : width;
  o.pointwise_.apply(row.n, channel, {sums, width, result, stride, row.count, width, addend});

  for (i64 at = 0, end = row.count * width; o.moments_ && o.range_ && at < end; at += kLanes) {
    store(result + at, shorten(load(result + at)), std::min<i64>(end - at, kLanes));
  }
  if (o.moments_ && whole) {
    const i64 merged = o.repeats_ * width, count = row.count / o.repeats_;
    add_moments(result, merged, count, 0, merged);
    add_moments(result + count * merged, 0, 1, 0, row.count * width - count * merged);
  } else if (o.moments_) {
    add_moments(result, stride, row.count, channel, width);
  }

  if (o.y_ && !in_tensor) copy_out(row, channel, width, result);
}

}  // namespace voxwarp
