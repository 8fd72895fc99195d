// Transforms a convolution's weights and lays them out in the order in which a block reads them:
// (a, b, slice, c, panel, live input channel, column), or with the slice before a.
#include <algorithm>

#include "conv/winograd.h"
#include "core/pool.h"

namespace voxwarp {

void Winograd::list_frequencies() {
  const i64 height = axes_[1].points(), lines = axes_[0].points() * height;
  std::vector<i64> line_channels(lines);
  for (i64 line = 0; line < lines; ++line) {
    for (i64 c = 0; c < axes_[2].points(); ++c) {
      Frequency& frequency = frequencies_.emplace_back();
      frequency.channels_before = line_channels[line];
      for (const Part& part : parts_) {
        if (!is_live(part, line / height, line % height, c)) continue;
        for (int done = 0, channels = part.channels; done < channels; done += kChunk) {
          const int offset = (part.first_chunk + done / kChunk) * chunk_stride_;
          frequency.chunks.push_back({offset, std::min(channels - done, kChunk)});
        }
        frequency.channels += part.channels;
      }
      line_channels[line] += frequency.channels;
    }
  }
  i64 size = 0;
  weight_offsets_.resize(lines * slices_);
  for (i64 i = 0; i < lines * slices_; ++i) {
    const i64 line = by_slice_ ? i % lines : i / slices_,
              slice = by_slice_ ? i / lines : i % slices_;
    weight_offsets_[line * slices_ + slice] = size;
    size += line_channels[line] * slice_vectors(slice) * kLanes;
  }
  weights_ = Floats(size);
}

// The plain weights are (kernel z, y, x, input channel, column), with each slice's columns side by
// side.
void Winograd::set_up() {
  constexpr i64 kRows = 16;
  for (const Part& part : parts_) {
    const i64 channels = part.channels, groups = ceil_div(channels, kRows);
    parallel_for(slices_ * groups, [&](i64 task) {
      const i64 first = task % groups * kRows;
      pack_rows(task / groups, part, first, std::min(kRows, channels - first));
    });
  }
}

void Winograd::pack_rows(i64 slice, const Part& part, i64 first, i64 count) {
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
  const Frequency* frequency = frequencies_.data();
  for (i64 a = 0; a < z.points(); ++a) {
    y.weight({along_z + a * plane, evenly(line), along_y, line, line});
    for (i64 b = 0; b < y.points(); ++b) {
      x.weight({along_y + b * line, evenly(size), along_x, size, size});
      for (i64 c = 0; c < x.points(); ++c, ++frequency) {
        if (!is_live(part, a, b, c)) continue;
        i64 first_row = first;
        for (const Chunk& chunk : frequency->chunks) {
          if (chunk.offset < part.first_chunk * chunk_stride_) first_row += chunk.channels;
        }
        float* to = weights_.data() + weight_offsets_[(a * y.points() + b) * slices_ + slice] +
                    frequency->channels_before * width;
        for (int done = 0, panel; done < vectors; done += panel) {
          panel = panel_vectors(vectors - done);
          for (i64 row = 0; row < count; ++row) {
            for (int v = 0; v < panel; ++v) {
              store(to + ((first_row + row) * panel + v) * kLanes,
                    load(along_x + c * size + row * width + (done + v) * kLanes));
            }
          }
          to += frequency->channels * panel * kLanes;
        }
      }
    }
  }
}

}  // namespace voxwarp
