// Transforms a convolution's weights and lays them out in the order in which a block reads them:
// (a, slice, b, c, panel, live input channel, column).
#include <algorithm>

#include "conv/winograd.h"
#include "core/pool.h"

namespace voxwarp {

void Winograd::list_frequencies() {
  i64 size = 0;
  for (i64 a = 0; a < axes_[0].points(); ++a) {
    i64 channels = 0;
    for (i64 b = 0; b < axes_[1].points(); ++b) {
      for (i64 c = 0; c < axes_[2].points(); ++c) {
        Frequency& frequency = frequencies_.emplace_back();
        frequency.channels_before = channels;
        for (const Part& part : parts_) {
          if (!is_live(part, a, b, c)) continue;
          frequency.runs.push_back({int(part.first_chunk), int(part.source.channels())});
          frequency.channels += part.source.channels();
        }
        channels += frequency.channels;
      }
    }
    for (i64 slice = 0; slice < slices_; ++slice) {
      weight_offsets_.push_back(size);
      size += channels * slice_vectors(slice) * kLanes;
    }
  }
  weights_ = Floats(size);
}

// The plain weights are (kernel z, y, x, input channel, column), with each slice's columns side by
// side.
void Winograd::set_up() {
  constexpr i64 kRows = 16;
  for (const Part& part : parts_) {
    const i64 channels = part.source.channels(), groups = ceil_div(channels, kRows);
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

  z.weight({taps, evenly(plane), along_z, plane, Sweep::along(plane)});
  const Frequency* frequency = frequencies_.data();
  for (i64 a = 0; a < z.points(); ++a) {
    y.weight({along_z + a * plane, evenly(line), along_y, line, Sweep::along(line)});
    for (i64 b = 0; b < y.points(); ++b) {
      x.weight({along_y + b * line, evenly(size), along_x, size, Sweep::along(size)});
      for (i64 c = 0; c < x.points(); ++c, ++frequency) {
        if (!is_live(part, a, b, c)) continue;
        i64 first_row = first;
        for (const ChannelRun& run : frequency->runs) {
          if (run.first_chunk < part.first_chunk) first_row += run.channels;
        }
        float* to = weights_.data() + weight_offsets_[a * slices_ + slice] +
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
