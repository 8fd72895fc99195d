// Transforms a convolution's weights and lays them out in the order in which a block reads them:
// (a, b, slice, c, panel, live input channel, column), or with the slice before a. Integer weights
// have a row for each pair of channels, and a last one for the columns' units. Frequencies with
// equal weights share them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "conv/winograd.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

// Counts the pairs of a part of this many channels. Weights of zero fill its last quad.
constexpr int padded_pairs(int channels) { return round_up((channels + 1) / 2, kQuad); }

// Rounds one vector of columns, whose rows lie `stride` apart, and stores its pairs and units.
void round_columns(const float* from, i64 stride, const std::vector<i64>& parts, i64 channels,
                   float* to, i64 to_stride) {
  Vec peak{}, squares{};
  for (i64 row = 0; row < channels; ++row) peak = vmax(vabs(load(from + row * stride)), peak);
  const Vec inverse = peak > 1e-30f ? 1 / peak : Vec{};
  for (i64 row = 0; row < channels; ++row) {
    const Vec x = load(from + row * stride) * inverse;
    squares += x * x;
  }
  Vec factor;
  for (int i = 0; i < kLanes; ++i) {
    factor[i] = std::min(kWeightLength / std::sqrt(squares[i]), 32767.0f) * inverse[i];
  }
  const auto whole = [&](const float* x) { return to_int(vround(load(x) * factor)); };
  for (const i64 part : parts) {
    for (int c = 0; c < part; c += 2) {
      const Ints second = c + 1 < part ? whole(from + (c + 1) * stride) : Ints{};
      store(to + c / 2 * to_stride, (Vec)((whole(from + c * stride) & 0xffff) | second * 0x10000));
    }
    from += part * stride, to += padded_pairs(part) * to_stride;
  }
  store(to, factor > 0 ? 1 / factor : Vec{});
}

}  // namespace

// Lists the input of the frequency (a, b, c).
Winograd::Inputs Winograd::describe(i64 a, i64 b, i64 c) const {
  std::vector<Chunk> chunks;
  std::vector<i64> live;
  for (const Part& part : parts_) {
    if (!is_live(part, a, b, c)) continue;
    const int items = is_integer() ? padded_pairs(part.channels) : part.channels;
    for (int done = 0; done < items; done += kChunk) {
      const int offset = (part.first_chunk + done / kChunk) * chunk_stride_;
      chunks.push_back({offset, std::min(items - done, kChunk)});
    }
    live.push_back(part.channels);
  }
  Inputs inputs{Channels(chunks), live, std::accumulate(live.begin(), live.end(), i64{0})};
  inputs.rows = inputs.order.places.size() + is_integer();
  return inputs;
}

void Winograd::list_frequencies() {
  const Axis &z = axes_[0], &y = axes_[1], &x = axes_[2];
  const i64 height = y.points(), lines = z.points() * height;
  std::vector<i64> line_rows(lines);
  for (i64 line = 0; line < lines; ++line) {
    for (i64 a = line / height, b = line % height, c = 0; c < x.points(); ++c) {
      std::vector<bool> live;
      for (const Part& part : parts_) live.push_back(is_live(part, a, b, c));
      if (!inputs_.count(live)) inputs_.emplace(live, describe(a, b, c));
      const Inputs& inputs = inputs_.at(live);
      if (!x.repeats[c]) line_rows[line] += inputs.rows;
      frequencies_.push_back(
          {&inputs, line_rows[line] - inputs.rows, z.repeats[a] || y.repeats[b] || x.repeats[c]});
    }
  }
  i64 size = 0;
  weight_offsets_.resize(lines * slices_);
  for (i64 i = 0; i < lines * slices_; ++i) {
    const i64 line = by_slice_ ? i % lines : i / slices_,
              slice = by_slice_ ? i / lines : i % slices_;
    const i64 back = z.repeats[line / height] ? height : y.repeats[line % height];
    weight_offsets_[line * slices_ + slice] =
        back ? weight_offsets_[(line - back) * slices_ + slice] : size;
    if (!back) size += line_rows[line] * slice_vectors(slice) * kLanes;
  }
  weights_ = Floats(size);
}

// Calls visit(first vector, vectors, where the panel's weights lie) for a frequency's panels.
template <class Visit>
void Winograd::each_panel(i64 index, i64 slice, Visit visit) const {
  const Frequency& frequency = frequencies_[index];
  const int vectors = slice_vectors(slice);
  float* to = weights_.data() + weight_offsets_[index / axes_[2].points() * slices_ + slice] +
              frequency.rows_before * vectors * kLanes;
  const i64 rows = frequency.inputs->rows;
  for (int done = 0, panel; done < vectors; done += panel, to += rows * panel * kLanes) {
    visit(done, panel = panel_vectors(vectors - done), to);
  }
}

void Winograd::set_up() {
  // A tile's result is the same in any block.
  if (!output_.has_moments()) blocks_.divide(ceil_div(thread_count(), slices_));

  // Integers are scaled by the length of a whole column, so a slice's floats are gathered first.
  std::vector<i64> first_rows{0};
  for (const Frequency& f : frequencies_) {
    first_rows.push_back(first_rows.back() + (f.repeats ? 0 : f.inputs->channels));
  }
  const Floats gathered(is_integer() ? first_rows.back() * slice_vectors(0) * kLanes : 0);
  for (i64 slice = 0; slice < slices_; ++slice) {
    const i64 width = slice_vectors(slice) * kLanes;
    transform_weights(slice, [&](i64 index, i64 first, i64 count, const float* from) {
      if (is_integer()) {
        std::copy_n(from, count * width, gathered.data() + (first_rows[index] + first) * width);
        return;
      }
      const int* places = &frequencies_[index].inputs->order.places[first];
      each_panel(index, slice, [&](int done, int panel, float* to) {
        for (i64 row = 0; row < count; ++row) {
          for (int v = 0; v < panel; ++v) {
            store(to + (places[row] * panel + v) * kLanes,
                  load(from + row * width + (done + v) * kLanes));
          }
        }
      });
    });
    parallel_for(is_integer() ? frequencies_.size() : 0, [&](i64 index) {
      const Frequency& frequency = frequencies_[index];
      if (frequency.repeats) return;
      each_panel(index, slice, [&](int done, int panel, float* to) {
        for (int v = 0; v < panel; ++v) {
          round_columns(gathered.data() + first_rows[index] * width + (done + v) * kLanes, width,
                        frequency.inputs->parts, frequency.inputs->channels, to + v * kLanes,
                        panel * kLanes);
        }
      });
    });
  }
}

void Winograd::transform_weights(i64 slice, const TakeRows& take) const {
  constexpr i64 kRows = 16;
  for (const Part& part : parts_) {
    parallel_ranges(part.channels, kRows, [&](i64 first, i64 last) {
      transform_rows(slice, part, first, last - first, take);
    });
  }
}

// The plain weights are (kernel z, y, x, input channel, column), with each slice's columns side by
// side.
void Winograd::transform_rows(i64 slice, const Part& part, i64 first, i64 count,
                              const TakeRows& take) const {
  const Axis &z = axes_[0], &y = axes_[1], &x = axes_[2];
  const i64 vectors = slice_vectors(slice), width = vectors * kLanes, size = spread(count * width);
  const i64 line = x.weight.inputs() * size, plane = y.weight.inputs() * line;
  const auto [taps, along_z, along_y, along_x] =
      scratch(z.weight.inputs() * plane, z.points() * plane, y.points() * line, x.points() * size);

  const i64 all_columns = output_.columns(output_.channels());
  const i64 columns = output_.columns(slice_channels(slice));
  const float* weights = plain_weights_ + (part.first_channel + first) * all_columns +
                         output_.columns(slice * slice_width_);
  std::fill_n(taps, z.weight.inputs() * plane, 0.0f);
  for (i64 tap = 0; tap * size < z.weight.inputs() * plane; ++tap) {
    for (i64 row = 0; row < count; ++row) {
      std::copy_n(weights + (tap * input_channels_ + row) * all_columns, columns,
                  taps + tap * size + row * width);
    }
  }

  z.weight({taps, evenly(plane), along_z, plane, plane});
  for (i64 a = 0, index = 0; a < z.points(); ++a) {
    y.weight({along_z + a * plane, evenly(line), along_y, line, line});
    for (i64 b = 0; b < y.points(); ++b) {
      x.weight({along_y + b * line, evenly(size), along_x, size, size});
      for (i64 c = 0; c < x.points(); ++c, ++index) {
        if (!is_live(part, a, b, c) || frequencies_[index].repeats) continue;
        i64 first_row = first;
        for (const Part* earlier = parts_.data(); earlier < &part; ++earlier) {
          if (is_live(*earlier, a, b, c)) first_row += earlier->channels;
        }
        take(index, first_row, count, along_x + c * size);
      }
    }
  }
}

}  // namespace voxwarp
