// Nearest resize of any element type, by a table of source indices for each axis.
//
// The result may be one part of a wider tensor, which fuses the resize with a concatenation.
// A slice is one depth of one plane. A thread fills its place in kSlices of them, so the index
// arithmetic is shared and several loads are in flight.
#include "common.cuh"

constexpr int kSlices = 4;

struct Resizing {
  Triple in;
  Divisor out_z, out_y, out_x, planes;  // out_x counts threads, not elements.
  i64 slices, skip;                     // skip: the other parts' items in each sample or pixel.
};

// Channels first. A thread writes Width neighbours along x at once.
template <class Item, int Width>
KERNEL resize_planes(const Item* __restrict__ x, const int* from_z, const int* from_y,
                     const int* from_x, Item* __restrict__ y, i64 offset, Resizing r, i64 count) {
  FOR_EACH(i, count) {
    i64 group = i;
    const i64 column = peel(group, r.out_x), row = peel(group, r.out_y);
    const Pack<int, Width> columns = read<Width>(from_x + column * Width);
    const i64 source_row = from_y[row];
    const i64 area = r.out_y.value * r.out_x.value, place = row * r.out_x.value + column;
#pragma unroll 2
    for (int k = 0; k < kSlices; ++k) {
      // Past the end, the last slice is written again: no branch keeps the loads apart.
      const i64 slice = min(group * kSlices + k, r.slices - 1);
      i64 plane = slice;
      const i64 z = from_z[peel(plane, r.out_z)];
      const Item* from = x + ((plane * r.in.z + z) * r.in.y + source_row) * r.in.x;
      Pack<Item, Width> values;
#pragma unroll
      for (int j = 0; j < Width; ++j) values.at[j] = from[columns.at[j]];
      i64 n = plane;
      peel(n, r.planes);
      write(y + offset + n * r.skip + (slice * area + place) * Width, values);
    }
  }
}

// Channels last. An item is as many of a pixel's bytes as move at once; r.planes counts them.
template <class Item>
KERNEL resize_pixels(const Item* __restrict__ x, const int* from_z, const int* from_y,
                     const int* from_x, Item* __restrict__ y, i64 offset, Resizing r, i64 count) {
  FOR_EACH(i, count) {
    i64 group = i;
    const i64 item = peel(group, r.planes), column = peel(group, r.out_x);
    const i64 row = peel(group, r.out_y), source = i64(from_y[row]) * r.in.x + from_x[column];
    Item values[kSlices];
#pragma unroll
    for (int k = 0; k < kSlices; ++k) {
      i64 n = min(group * kSlices + k, r.slices - 1);
      const i64 z = from_z[peel(n, r.out_z)];
      values[k] = x[((n * r.in.z + z) * r.in.y * r.in.x + source) * r.planes.value + item];
    }
#pragma unroll
    for (int k = 0; k < kSlices; ++k) {
      const i64 slice = group * kSlices + k;
      const i64 pixel = (slice * r.out_y.value + row) * r.out_x.value + column;
      if (slice < r.slices) y[offset + pixel * (r.planes.value + r.skip) + item] = values[k];
    }
  }
}
