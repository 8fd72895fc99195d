// The innermost loops of direct.cpp: a few positions by a few vectors of channels, in registers.
#pragma once

#include "conv/integers.h"
#include "conv/output.h"

namespace voxwarp {

// One pass over the positions of a block.
struct Work {
  const float* input;
  const int *input_at, *output_at;  // By position: a float of `input`, and a pixel of `output`.
  const int* taps;
  int tap_count;
  const float* weights;
  float* output;
  int columns;           // From one pixel of `output` to the next.
  int width;             // Sums for each position.
  Lookahead* lookahead;  // Paced by positions.
  bool accumulate;
  const ShortEnding* ending;  // Or null. Its pointers are at the place of `output`.
  const float*
      units;  // Of integer inputs, by position. The columns' follow the last tap's weights.
};

void dense_pass(Work work, int positions, Products products);
void maximum_pass(Work work, int positions);

// Runs a pass that keeps the channels apart. If `kernel_width` is not 0, the positions are rows of
// `row` neighbouring pixels, and the taps rows of `kernel_width`.
void channelwise_pass(Work work, int positions, int row, int kernel_width);

}  // namespace voxwarp
