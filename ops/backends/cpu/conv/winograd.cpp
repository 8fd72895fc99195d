// A block of tiles goes through these forms. a, b and c number the frequencies along z, y and x.
//
//   plane a   (part, tile z, y, x, channel)        transformed along z
//   line b    (part, tile z, tile y, x, channel)   of one plane, transformed along y too
//   input     (c, chunk, tile, channel or pair)    of one line, transformed along x too
//   products  (c, tile, column)                    for one slice of the output channels
//   line b    (slice, tile, x, column)             back along x
//   plane a   (y, slice, tile, x, column)          back along y; `write` goes back along z
//
// Each step takes only what the next needs at once, and sums overwrite the inputs that they came
// from, so most of the work stays in the nearest caches. A flat kernel has no planes. If it has
// far more sums than inputs, it keeps the input of all lines, and finishes one slice after the
// other.
#include "conv/winograd.h"

#include <algorithm>
#include <stdexcept>

namespace voxwarp {

constexpr i64 kUnroundedFloats = 1536;  // Of the tiles that are rounded at a time.

Winograd::Axis::Axis(const Arguments& a)
    : input(a.reals("input"), a.integer("points")),
      weight(a.reals("weight"), a.integer("points")),
      output(a.reals("output"), a.integer("tile")),
      repeats(a.integers("repeats")) {}

Winograd::Part::Part(const Arguments& a, const Blocks& blocks, i64 x_dilation)
    : source(a),
      phases(a.triple("phases")),
      pad(a.triple("pad")),
      x_dilation(x_dilation),
      channels(source.channels() * volume(phases)),
      step(a.triple("step")),
      start(a.triple("start")) {
  const std::vector<Arguments> axes = a.children("axes");
  for (int axis = 0; axis < 3; ++axis) {
    cells[axis] = axes[axis].integers("cells"), live[axis] = axes[axis].integers("live");
    spacing[axis] = phases[axis] * (axis == 2 ? x_dilation : blocks.lattices[axis]);
  }
  row_stride = spread(extent(2, blocks.block[2]) * channels);
  const i64 strides[] = {row_stride, row_stride, x_dilation * channels};
  for (int axis = 0; axis < 3; ++axis) {
    for (std::size_t i = 0; i < cells[axis].size(); ++i) {
      at[axis].at(i) = cells[axis][i] * strides[axis];
    }
  }
}

// Reads a row, and may write up to a vector past its end. `scratch` is as long as the row.
void Winograd::Part::read(const Row& row, float* to, float* scratch) const {
  const i64 own = source.channels(), rows = phases[0] * phases[1], piece = phases[2] * own;
  if (channels == own) return source.read(row, 0, own, to, own);
  const i64 length = row.count * own;
  for (i64 i = 0; i < rows; ++i) {
    Row phase = row;
    phase.z += i / phases[1], phase.y += i % phases[1];
    source.read(phase, 0, own, scratch + i * length, own);
  }
  // What a last copy of four floats spills is overwritten by the next piece.
  const auto interleave = [&](auto count, auto floats) __attribute__((always_inline)) {
    for (const float *from = scratch, *end = from + length; from < end; from += piece) {
      for (i64 i = 0; i < count; ++i, to += piece) {
        for (i64 c = 0; c < floats; c += 4) std::memcpy(to + c, from + i * length + c, 16);
      }
    }
  };
  using Four = std::integral_constant<i64, 4>;
  rows == 4 && piece <= 4 ? interleave(Four{}, Four{}) : interleave(rows, piece);
}

Winograd::Winograd(const Arguments& a)
    : blocks_(a, a.triple("tiles")),
      x_dilation_(a.integer("x_dilation")),
      last_group_(a.integer("last_group")),
      output_(a.child("output"), blocks_),
      slice_width_(a.integer("slice_width")),
      slices_(ceil_div(output_.channels(), slice_width_)),
      products_(static_cast<Products>(a.integer("products"))) {
  for (const Arguments& axis : a.children("axes")) axes_.emplace_back(axis);
  const Triple& block = blocks_.block;
  for (const Arguments& source : a.children("sources")) {
    Part& part = parts_.emplace_back(source, blocks_, x_dilation_);
    part.first_channel = input_channels_, part.first_chunk = chunks_;
    part.in_plane = plane_inputs_, part.in_line = line_inputs_;
    input_channels_ += part.channels;
    chunks_ += ceil_div(part.channels, is_integer() ? 2 * kChunk : kChunk);
    plane_inputs_ += block[0] * part.extent(1, block[1]) * part.row_stride;
    line_inputs_ += block[0] * block[1] * part.row_stride;
    row_stride_ = std::max(row_stride_, part.row_stride);
  }
  const i64 tiles = volume(block) * x_dilation_, columns = slice_vectors(0) * kLanes;
  chunk_stride_ = spread(tiles * kChunk);
  input_stride_ = spread(chunks_ * chunk_stride_ + is_integer() * tiles);
  product_stride_ = spread(tiles * columns);
  product_at_ = evenly(product_stride_);
  const i64 pixels = tiles * axes_[2].tile();
  line_sums_ = round_up(pixels * output_.columns(slice_channels(0)) + kLanes, kChunk);
  row_stride_ = std::max(row_stride_, spread(pixels / (block[0] * block[1]) * columns));
  by_slice_ = is_flat() && slices_ > 1 && output_.columns(output_.channels()) > 2 * input_channels_;
  if (a.has("balance")) balance_ = a.reals("balance"), balance_.resize(input_channels_ + kLanes);
  if (is_integer() && !axes_[2].input.can_round()) {
    throw std::invalid_argument("these tiles can't be rounded");
  }
  together_ = std::clamp<i64>(kUnroundedFloats / (axes_[2].points() * input_channels_), 1,
                              RoundedSweep::kMostTiles);
  list_frequencies();
  plain_weights_ = a.borrowed_reals("weights");
}

void Winograd::run() {
  for (Part& part : parts_) part.source.prepare();
  output_.prepare([&] {
    double size = 0;
    for (const Part& part : parts_) size = std::max(size, part.source.bound());
    return size;
  });
  blocks_.run(slices_, [&](i64 block, i64 first, i64 last) { run_block(block, first, last); });
  output_.finish();
}

void Winograd::run_block(i64 block, i64 first_slice, i64 last_slice) {
  const Axis &z = axes_[0], &y = axes_[1], &x = axes_[2];
  const Blocks::Box box = blocks_.box(block);
  if (volume(box.size) == 0) return;
  const bool ends_row = box.origin[2] + box.size[2] == blocks_.extent[2];
  const i64 across = (box.size[2] - 1) * x_dilation_ + (ends_row ? last_group_ : x_dilation_);
  const i64 rows_of_tiles = box.size[0] * box.size[1], group_width = x.tile() * x_dilation_;
  const i64 pitch = box.size[2] * group_width;
  const i64 width = std::min(pitch, output_.size()[2] - box.origin[2] * group_width);
  const i64 sums = (by_slice_ ? 1 : last_slice - first_slice) * line_sums_;
  const i64 plane_stride = is_flat() ? 0 : spread(std::max(plane_inputs_, y.tile() * sums));
  const i64 line_stride = spread(std::max(line_inputs_, sums)), tiles = rows_of_tiles * across;
  const auto [planes, lines, rows, phases, input, unrounded, products, table, writer_scratch] =
      scratch(z.points() * plane_stride, y.points() * line_stride,
              axes_[is_flat()].points() * row_stride_, row_stride_,
              (by_slice_ ? y.points() : 1) * x.points() * input_stride_,
              is_integer() * together_ * x.points() * chunks_ * 2 * kChunk,
              x.points() * product_stride_, parts_.size() * tiles,
              output_.scratch_size(blocks_.block[2] * group_width));
  int* tile_at = reinterpret_cast<int*>(table);
  const Task task{block, box,    first_slice,  last_slice,  across,   tiles,
                  pitch, width,  plane_stride, line_stride, planes,   lines,
                  rows,  phases, input,        unrounded,   products, tile_at};

  for (const Part& part : parts_) {
    each_run(task, [&](i64 row, i64 group, i64, i64 run) {
      const i64 first = group * x_dilation_ * part.step[2],
                step = x_dilation_ > 1 ? 1 : part.step[2];
      for (i64 i = 0; i < run; ++i)
        *tile_at++ = row * part.row_stride + (first + i * step) * part.channels;
    });
    read(part, task);
  }
  if (by_slice_) {
    for (i64 b = 0; b < y.points(); ++b) to_input(task, 0, b);
    for (Task one = task; one.first < task.last; ++one.first) {
      one.last = one.first + 1;
      Lookahead lookahead;
      look_ahead(task, one.first - task.first, task.last - task.first, lookahead);
      multiply_plane(one, 0, lookahead);
      write(one, writer_scratch);
    }
    return;
  }
  const Offsets line_at = evenly(line_stride);
  for (i64 a = 0; a < z.points(); ++a) {
    Lookahead lookahead;
    if (a + 1 < z.points()) lookahead.add({planes + (a + 1) * plane_stride, plane_inputs_});
    look_ahead(task, a, z.points(), lookahead);
    if (!is_flat()) to_lines(task, a);
    multiply_plane(task, a, lookahead);
    if (is_flat()) break;
    for (i64 slice = first_slice, at = 0; slice < last_slice; ++slice, at += line_sums_) {
      const i64 columns = output_.columns(slice_channels(slice));
      y.output({lines + at,
                line_at,
                planes + a * plane_stride + at,
                sums,
                width * columns,
                {rows_of_tiles, pitch * columns, pitch * columns}});
    }
  }
  write(task, writer_scratch);
}

// Reads a block's input into the planes, or into the lines if the kernel is flat.
void Winograd::read(const Part& part, const Task& task) const {
  const Blocks::Box& box = task.box;
  const i64 height = is_flat() ? box.size[1] : part.extent(1, box.size[1]);
  float* to = is_flat() ? task.lines + part.in_line : task.planes + part.in_plane;
  for (i64 z = 0; z < box.size[0]; ++z) {
    for (i64 y = 0; y < height; ++y, to += part.row_stride) {
      const Row row = part.row(box, z * part.step[0], y * (is_flat() ? part.step[1] : 1));
      read_row(part, row, to, is_flat() ? task.line_stride : task.plane_stride, task);
    }
  }
}

// Transforms `row` and those that follow it along the first axis that has a transform.
void Winograd::read_row(const Part& part, const Row& row, float* to, i64 to_stride,
                        const Task& task) const {
  const Source& source = part.source;
  const int axis = is_flat();
  const Transform& transform = axes_[axis].input;
  const auto cell = [&](i64 i) {
    Row moved = row;
    (axis ? moved.y : moved.z) += i * part.spacing[axis];
    return moved;
  };
  const i64 channels = part.channels, cells = part.extent(axis, 1);
  const i64 floats = row.count / part.phases[2] * channels, first = source.row_start(row);
  const auto [begin, end] = source.inside(row);
  const auto beginning = source.short_beginning(row.n);
  const bool inside = first >= 0 && source.row_start(cell(cells - 1)) >= 0 && begin < end;
  if (!inside || !beginning || channels > source.channels() || !transform.can_begin()) {
    for (i64 i = 0; i < cells; ++i) {
      part.read(cell(i), task.rows + i * part.row_stride, task.phases);
    }
    return transform({task.rows, part.at[axis], to, to_stride, floats});
  }
  Offsets at;
  for (int i = 0; i < transform.inputs(); ++i) {
    at[i] = source.row_start(cell(part.cells[axis][i])) - first;
  }
  for (int j = 0; end - begin < row.count && j < transform.outputs(); ++j) {
    std::fill_n(to + j * to_stride, begin * channels, 0.0f);
    std::fill(to + j * to_stride + end * channels, to + j * to_stride + floats, 0.0f);
  }
  transform({source.item(first + (row.x + begin) * channels),
             at,
             to + begin * channels,
             to_stride,
             channels,
             {end - begin, channels, channels}},
            *beginning);
}

void Winograd::to_lines(const Task& task, i64 a) const {
  const Triple& size = task.box.size;
  for (const Part& part : parts_) {
    if (!part.live[0][a]) continue;
    const i64 row = part.row_stride, floats = part.extent(2, size[2]) * part.channels;
    const Sweep::Loop along_y{size[1], part.step[1] * row, row};
    const Sweep::Loop along_z{size[0], part.extent(1, size[1]) * row, size[1] * row};
    axes_[1].input({task.planes + a * task.plane_stride + part.in_plane, part.at[1],
                    task.lines + part.in_line, task.line_stride, floats, along_y, along_z});
  }
}

// Calls visit(tile row, group, tiles before, tiles) for runs of tiles that lie evenly apart: along
// a row, or through the lattices of a group.
template <class Visit>
void Winograd::each_run(const Task& task, Visit visit) const {
  const i64 longest = x_dilation_ > 1 ? x_dilation_ : task.across;
  for (i64 row = 0, done = 0; done < task.tiles; ++row, done += task.across) {
    for (i64 x = 0, group = 0; x < task.across; x += longest, ++group) {
      visit(row, group, done + x, std::min(longest, task.across - x));
    }
  }
}

// Transforms line b's tiles along x.
void Winograd::to_input(const Task& task, i64 a, i64 b) const {
  if (is_integer()) return to_pairs(task, a, b);
  const Transform& transform = axes_[2].input;
  const int* tile_at = task.tile_at;
  for (const Part& part : parts_) {
    const i64 whole = part.channels / kChunk, rest = part.channels % kChunk;
    const i64 step = (x_dilation_ > 1 ? 1 : part.step[2]) * part.channels;
    const Sweep::Loop chunks{whole, kChunk, chunk_stride_};
    const float* line = task.lines + b * task.line_stride + part.in_line;
    const auto transform_run = [&](i64, i64, i64 done, i64 run) {
      const Sweep::Loop tiles{run, step, kChunk};
      const float* from = line + tile_at[done];
      float* to = input_of(task, b) + part.first_chunk * chunk_stride_ + done * kChunk;
      if (whole) {
        transform({from, part.at[2], to, input_stride_, kChunk, whole > 2 ? chunks : tiles,
                   whole > 2 ? tiles : chunks});
      }
      if (rest) {
        transform({from + whole * kChunk, part.at[2], to + whole * chunk_stride_, input_stride_,
                   rest, tiles});
      }
    };
    if (part.live[0][a] && part.live[1][b]) each_run(task, transform_run);
    tile_at += task.tiles;
  }
}

void Winograd::to_pairs(const Task& task, i64 a, i64 b) const {
  thread_local std::vector<RoundedSweep::Part> live;
  live.clear();
  float* const pairs = input_of(task, b);
  const int* tile_at = task.tile_at;
  for (const Part& part : parts_) {
    if (part.live[0][a] && part.live[1][b]) {
      live.push_back({task.lines + b * task.line_stride + part.in_line, tile_at, part.at[2].data(),
                      part.channels, balance_.empty() ? nullptr : &balance_[part.first_channel],
                      pairs + part.first_chunk * chunk_stride_});
    }
    tile_at += task.tiles;
  }
  axes_[2].input(RoundedSweep{live.data(), live.data() + live.size(), task.tiles, together_,
                              pairs + chunks_ * chunk_stride_, input_stride_, chunk_stride_,
                              task.unrounded});
}

// Prefetches one of `shares` equal shares of the next block's input. The pool hands out
// neighbouring tasks, so that block is most likely this thread's.
void Winograd::look_ahead(const Task& task, i64 share, i64 shares, Lookahead& lookahead) const {
  if (task.last < slices_ || task.block + 1 == blocks_.total) return;
  const Blocks::Box box = blocks_.box(task.block + 1);
  if (volume(box.size) == 0) return;
  for (const Part& part : parts_) {
    const i64 depth = part.extent(0, box.size[0]) * part.phases[0];
    const i64 height = part.extent(1, box.size[1]) * part.phases[1];
    const Row first = part.row(box, 0, 0);
    for (i64 y = height * share / shares; y < height * (share + 1) / shares; ++y) {
      for (i64 z = 0; z < depth; ++z) {
        Row row = first;
        row.z += z * blocks_.lattices[0], row.y += y * blocks_.lattices[1];
        lookahead.add(part.source.span(row));
      }
    }
  }
}

// Turns each line's inputs into its sums.
void Winograd::multiply_plane(const Task& task, i64 a, Lookahead& lookahead) const {
  const Axis &y = axes_[1], &x = axes_[2];
  std::optional<Multiplier> multipliers[kMaxVectors + 1];
  i64 register_tiles = 0, channels = 0;
  for (i64 slice = task.first; slice < task.last; ++slice) {
    for (int left = slice_vectors(slice), panel; left > 0; left -= panel) {
      panel = panel_vectors(left);
      if (!multipliers[panel]) multipliers[panel].emplace(products_, task.tiles, panel);
      register_tiles += multipliers[panel]->tiles();
    }
  }
  const Frequency* frequencies = &frequencies_[a * y.points() * x.points()];
  for (i64 i = 0; i < y.points() * x.points(); ++i) channels += frequencies[i].inputs->rows;
  lookahead.pace(register_tiles * channels / kQuad + 1);

  Product product{};
  for (i64 b = 0; b < y.points(); ++b, frequencies += x.points()) {
    float* line = task.lines + b * task.line_stride;
    if (!by_slice_) to_input(task, a, b);
    const float* input = input_of(task, b);
    for (i64 slice = task.first; slice < task.last; ++slice) {
      const int vectors = slice_vectors(slice);
      const float* weights =
          weights_.data() + weight_offsets_[(a * y.points() + b) * slices_ + slice];
      product.output_stride = vectors * kLanes;
      for (i64 c = 0; c < x.points(); ++c) {
        const Frequency& frequency = frequencies[c];
        product.input = input + c * input_stride_, product.channels = &frequency.inputs->order;
        product.weight_rows = frequency.inputs->rows;
        product.units = product.input + chunks_ * chunk_stride_;
        product.weights = weights + frequency.rows_before * vectors * kLanes;
        for (int done = 0, panel; done < vectors; done += panel) {
          panel = panel_vectors(vectors - done);
          product.output = task.products + c * product_stride_ + done * kLanes;
          if (product.cursor.next >= product.cursor.end) product.cursor = lookahead.turn();
          (*multipliers[panel])(product);
        }
      }
      to_sums(task, slice, line + (slice - task.first) * line_sums_);
    }
  }
}

void Winograd::to_sums(const Task& task, i64 slice, float* line) const {
  const Axis& x = axes_[2];
  const i64 columns = output_.columns(slice_channels(slice)), vectors = slice_vectors(slice);
  const i64 stride = vectors * kLanes, apart = x_dilation_ * columns;
  const auto transform = [&](const float* from, float* to, Sweep::Loop tiles) {
    if (columns == stride) return x.output({from, product_at_, to, apart, columns, tiles});
    // Pixels are packed without gaps, so a last vector that is not full spills into the next pixel.
    // Going through the vectors backwards overwrites what spilled.
    const i64 last = stride - kLanes;
    x.output(
        {from + last, product_at_, to + last, apart, kLanes, tiles, {vectors, -kLanes, -kLanes}});
  };
  if (x_dilation_ == 1) {
    return transform(task.products, line, {task.tiles, stride, x.tile() * columns});
  }
  each_run(task, [&](i64 row, i64 group, i64 done, i64 run) {
    transform(task.products + done * stride,
              line + row * task.pitch * columns + group * x.tile() * apart, {run, stride, columns});
  });
}

// Transforms the sums back along the first axis that has a transform, and stores them.
void Winograd::write(const Task& task, float* scratch) {
  const Axis &z = axes_[0], &y = axes_[1], &x = axes_[2], &last = axes_[is_flat()];
  const Blocks::Box& box = task.box;
  const Triple& apart = blocks_.lattices;
  Output::Writer writer(output_, task.block, task.first * slice_width_,
                        std::min(task.last * slice_width_, output_.channels()), scratch);
  const i64 sums = (task.last - task.first) * line_sums_;
  const Offsets at = evenly(is_flat() ? task.line_stride : task.plane_stride);
  for (i64 tile_row = 0; tile_row < box.size[0] * box.size[1]; ++tile_row) {
    const i64 top = (box.origin[1] + tile_row % box.size[1]) * y.tile();
    const i64 front = (box.origin[0] + tile_row / box.size[1]) * z.tile();
    for (i64 j = 0; j < (is_flat() ? 1 : y.tile()); ++j) {
      const float* from = is_flat() ? task.lines : task.planes + j * sums;
      for (i64 slice = task.first; slice < task.last; ++slice, from += line_sums_) {
        const i64 channels = slice_channels(slice), columns = output_.columns(channels);
        last.output({from + tile_row * task.pitch * columns, at, task.rows, row_stride_,
                     task.width * columns});
        Row row{box.n, front * apart[0] + box.lattice[0], (top + j) * apart[1] + box.lattice[1],
                box.origin[2] * x.tile() * x_dilation_, task.width};
        for (i64 i = 0; i < last.tile(); ++i, (is_flat() ? row.y : row.z) += apart[is_flat()]) {
          writer.write(row, slice * slice_width_, channels, task.rows + i * row_stride_);
        }
      }
    }
  }
}

namespace {
const bool registered = register_kernel<Winograd>("winograd");
}

}  // namespace voxwarp
