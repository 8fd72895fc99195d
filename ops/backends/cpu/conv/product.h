// The matrix product at the heart of Winograd convolution: tiles by channels times channels by
// output channels, for one frequency.
#pragma once

#include <vector>

#include "core/simd.h"

namespace voxwarp {

// Input channels that take part: the parts of a concatenation each begin at a whole chunk.
struct ChannelRun {
  int first_chunk, channels;
};

struct Product {
  const float* input;  // (chunks, rows, kLanes), with chunks `chunk_stride` apart.
  i64 chunk_stride;
  i64 input_ahead;  // From `input` to that of the next product; 0 if that is in the cache.
  const ChannelRun *runs, *runs_end;
  const float* weights;  // (channels of all runs, vectors * kLanes). What follows is needed next.
  i64 channels;
  float* output;
  i64 output_stride;
};

void multiply(const Product& product, int rows, int vectors);

// How many of the `left` vectors of output channels the next product should take.
int panel_vectors(int left);

}  // namespace voxwarp
