// A block of tiles goes through these forms, all of which stay in the caches:
//
//   staged    (a, tile z, y, x, channel)     transformed along z; a, b, c number the frequencies
//   input     (b, c, chunk, tile, lane)      for one a, also transformed along y and x
//   products  (c, tile, column)              for one a and b, and one slice of the output channels
//   half      (b, tile, x, column)           back along x
//   planes    (a, y, tile, x, column)        back along y; `write` goes back along z
#include "conv/winograd.h"

#include <algorithm>

namespace voxwarp {

// What can be counted on to stay in the second-level cache while weights stream through it.
constexpr i64 kCacheBytes = 200'000;

Winograd::Axis::Axis(const Arguments& a)
    : input(a.reals("input"), a.integer("points")),
      weight(a.reals("weight"), a.integer("points")),
      output(a.reals("output"), a.integer("tile")) {}

Winograd::Part::Part(const Arguments& a, const Triple& block)
    : source(a), step(a.triple("step")), start(a.triple("start")) {
  const std::vector<Arguments> axes = a.children("axes");
  for (int axis = 0; axis < 3; ++axis) {
    cells[axis] = axes[axis].integers("cells"), live[axis] = axes[axis].integers("live");
  }
  row_stride = spread(extent(2, block[2]) * source.channels());
  plane_stride = extent(1, block[1]) * row_stride;
  frequency_stride = spread(block[0] * plane_stride);
  const i64 strides[] = {row_stride, row_stride, source.channels()};
  for (int axis = 0; axis < 3; ++axis) {
    for (std::size_t i = 0; i < cells[axis].size(); ++i) {
      at[axis].at(i) = cells[axis][i] * strides[axis];
    }
  }
}

Winograd::Winograd(const Arguments& a)
    : blocks_(a, a.triple("tiles")),
      output_(a.child("output"), blocks_),
      slice_width_(a.integer("slice_width")),
      slices_(ceil_div(output_.channels(), slice_width_)) {
  for (const Arguments& axis : a.children("axes")) axes_.emplace_back(axis);
  i64 chunks = 0;
  for (const Arguments& source : a.children("sources")) {
    Part& part = parts_.emplace_back(source, blocks_.block);
    part.first_channel = input_channels_, part.first_chunk = chunks, part.offset = staged_size_;
    input_channels_ += part.source.channels();
    chunks += ceil_div(part.source.channels(), kLanes);
    staged_size_ += axes_[0].points() * part.frequency_stride;
    row_stride_ = std::max(row_stride_, part.row_stride);
  }
  const i64 tiles = volume(blocks_.block);
  columns_ = slice_vectors(0) * kLanes;
  chunk_stride_ = spread(tiles * kLanes);
  input_stride_ = spread(chunks * chunk_stride_);
  product_stride_ = spread(tiles * columns_);
  half_stride_ = spread(tiles * axes_[2].tile() * columns_ + kLanes);
  row_stride_ = std::max(row_stride_, spread(blocks_.block[2] * axes_[2].tile() * columns_));
  list_frequencies();
  plain_weights_ = a.borrowed_reals("weights");
}

void Winograd::run() {
  for (Part& part : parts_) part.source.prepare();
  output_.prepare();
  blocks_.run(slices_, [&](i64 block, i64 first, i64 last) { run_block(block, first, last); });
  output_.finish();
}

void Winograd::run_block(i64 block, i64 first_slice, i64 last_slice) {
  const Blocks::Box box = blocks_.box(block);
  const Axis &z = axes_[0], &y = axes_[1], &x = axes_[2];
  // With one frequency in depth a slice is written at once. Otherwise all wait for the last one.
  const i64 slice_size = z.points() * y.tile() * half_stride_;
  const i64 slice_stride = z.points() > 1 ? slice_size : 0;
  const auto [staged, rows, input, products, half, planes, writer_scratch] =
      scratch(staged_size_, std::max(z.points(), y.points()) * row_stride_,
              y.points() * x.points() * input_stride_, x.points() * product_stride_,
              y.points() * half_stride_, slice_size + (last_slice - first_slice - 1) * slice_stride,
              output_.scratch_size(blocks_.block[2] * x.tile()));
  Lookahead lookahead;
  if (last_slice == slices_ && block + 1 < blocks_.total) look_ahead(block + 1, lookahead);
  lookahead.pace(frequencies_.size() * (last_slice - first_slice));
  const Areas areas{staged, rows, input, products, half, planes, writer_scratch, &lookahead};
  Output::Writer writer(output_, block, first_slice * slice_width_,
                        std::min(last_slice * slice_width_, output_.channels()), areas.writer);

  for (const Part& part : parts_) transform_depth(part, box, areas);
  for (i64 a = 0; a < z.points(); ++a) {
    for (const Part& part : parts_) {
      if (part.live[0][a]) transform_plane(part, box, a, areas);
    }
    for (i64 slice = first_slice; slice < last_slice; ++slice) {
      float* own = planes + (slice - first_slice) * slice_stride;
      multiply_plane(volume(box.size), a, slice, own + a * y.tile() * half_stride_, areas);
      if (a == z.points() - 1) write(box, slice, own, areas, writer);
    }
  }
}

// The pool hands out neighbouring tasks, so the next block is most likely this thread's.
void Winograd::look_ahead(i64 block, Lookahead& lookahead) const {
  const Blocks::Box box = blocks_.box(block);
  for (const Part& part : parts_) {
    for (i64 y = 0; y < part.extent(1, box.size[1]); ++y) {
      for (i64 z = 0; z < part.extent(0, box.size[0]); ++z) {
        lookahead.add(part.source.span({box.n, part.first(0, box) + z, part.first(1, box) + y,
                                        part.first(2, box), part.extent(2, box.size[2])}));
      }
    }
  }
}

void Winograd::transform_depth(const Part& part, const Blocks::Box& box, const Areas& areas) const {
  const i64 channels = part.source.channels(), width = part.extent(2, box.size[2]);
  const i64 height = part.extent(1, box.size[1]), depth = part.extent(0, 1);

  for (i64 tile = 0; tile < box.size[0]; ++tile) {
    for (i64 y = 0; y < height; ++y) {
      float* to = areas.staged + part.offset + tile * part.plane_stride + y * part.row_stride;
      Row row{box.n, part.first(0, box) + tile * part.step[0], part.first(1, box) + y,
              part.first(2, box), width};
      if (axes_[0].points() == 1) {
        part.source.read(row, 0, channels, to, channels);
        continue;
      }
      for (i64 z = 0; z < depth; ++z, ++row.z) {
        part.source.read(row, 0, channels, areas.rows + z * part.row_stride, channels);
      }
      axes_[0].input(
          {areas.rows, part.at[0], to, part.frequency_stride, Sweep::along(width * channels)});
    }
  }
}

void Winograd::transform_plane(const Part& part, const Blocks::Box& box, i64 a,
                               const Areas& areas) const {
  const i64 channels = part.source.channels(), width = part.extent(2, box.size[2]);
  const Sweep::Loop tiles{box.size[2], part.step[2] * channels, kLanes};
  const Sweep::Loop chunks{ceil_div(channels, kLanes), kLanes, chunk_stride_};
  float* to = areas.input + part.first_chunk * chunk_stride_;
  for (i64 z = 0; z < box.size[0]; ++z) {
    for (i64 y = 0; y < box.size[1]; ++y, to += box.size[2] * kLanes) {
      const float* from = areas.staged + part.offset + a * part.frequency_stride +
                          z * part.plane_stride + y * part.step[1] * part.row_stride;
      axes_[1].input(
          {from, part.at[1], areas.rows, part.row_stride, Sweep::along(width * channels)});
      for (i64 b = 0; b < axes_[1].points(); ++b) {
        if (!part.live[1][b]) continue;
        axes_[2].input({areas.rows + b * part.row_stride, part.at[2],
                        to + b * axes_[2].points() * input_stride_, input_stride_, tiles, chunks});
      }
    }
  }
}

void Winograd::multiply_plane(i64 tiles, i64 a, i64 slice, float* planes,
                              const Areas& areas) const {
  const Axis &y = axes_[1], &x = axes_[2];
  const i64 columns = output_.columns(slice_channels(slice)), vectors = slice_vectors(slice);
  const Offsets product_at = evenly(product_stride_);
  const Frequency* frequency = &frequencies_[a * y.points() * x.points()];
  Product product{};
  product.input = areas.input, product.chunk_stride = chunk_stride_;
  product.weights = weights_.data() + weight_offsets_[a * slices_ + slice];
  const bool far = y.points() * x.points() * input_stride_ * 4 > kCacheBytes;
  product.output_stride = vectors * kLanes;
  for (i64 b = 0; b < y.points(); ++b) {
    for (i64 c = 0; c < x.points(); ++c, ++frequency, product.input += input_stride_) {
      product.runs = frequency->runs.data(),
      product.runs_end = product.runs + frequency->runs.size();
      product.channels = frequency->channels;
      areas.lookahead->fetch();
      for (int done = 0, panel; done < vectors; done += panel) {
        panel = panel_vectors(vectors - done);
        product.output = areas.products + c * product_stride_ + done * kLanes;
        product.input_ahead = far && done == 0 ? input_stride_ : 0;
        multiply(product, tiles, panel);
        product.weights += product.channels * panel * kLanes;
      }
    }
    // Pixels are packed without gaps, so a last vector that is not full spills into the next pixel.
    // Going through the vectors backwards overwrites what spilled.
    const i64 last = (vectors - 1) * kLanes;
    x.output({areas.products + last,
              product_at,
              areas.half + b * half_stride_ + last,
              columns,
              {vectors, -kLanes, -kLanes},
              {tiles, vectors * kLanes, x.tile() * columns}});
  }
  y.output({areas.half, evenly(half_stride_), planes, half_stride_,
            Sweep::along(tiles * x.tile() * columns)});
}

void Winograd::write(const Blocks::Box& box, i64 slice, float* planes, const Areas& areas,
                     Output::Writer& writer) const {
  const Axis &z = axes_[0], &y = axes_[1], &x = axes_[2];
  const i64 channel = slice * slice_width_, channels = slice_channels(slice);
  const i64 width = box.size[2] * x.tile(), floats = width * output_.columns(channels);
  const Offsets plane_at = evenly(y.tile() * half_stride_);
  for (i64 tile_z = 0; tile_z < box.size[0]; ++tile_z) {
    for (i64 tile_y = 0; tile_y < box.size[1]; ++tile_y, planes += floats) {
      for (i64 j = 0; j < y.tile(); ++j) {
        Row row{box.n, (box.origin[0] + tile_z) * z.tile(), (box.origin[1] + tile_y) * y.tile() + j,
                box.origin[2] * x.tile(), width};
        float* sums = planes + j * half_stride_;
        if (z.points() > 1) {
          z.output({sums, plane_at, areas.rows, row_stride_, Sweep::along(floats)});
          sums = areas.rows;
        }
        for (i64 i = 0; i < z.tile(); ++i, ++row.z) {
          writer.write(row, channel, channels, sums + i * row_stride_);
        }
      }
    }
  }
}

namespace {
const bool registered = register_kernel<Winograd>("winograd");
}

}  // namespace voxwarp
