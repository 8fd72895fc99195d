// The matrix product at the heart of Winograd convolution: tiles by channels times channels by
// output channels, for one frequency.
#pragma once

#include <vector>

#include "conv/integers.h"
#include "conv/lookahead.h"

namespace voxwarp {

constexpr int kFetchPeriod = 4;  // A register tile fetches ahead once for this many channels.

// Up to kChunk input channels that take part, as (rows, kChunk) floats at `offset` in the input.
// The parts of a concatenation each begin a new chunk. For integer products, a pair counts as one
// channel here.
struct Chunk {
  int offset, channels;
};

struct Product {
  const float* input;
  const Chunk *chunks, *chunks_end;
  const float* weights;  // (channels of all chunks, vectors * kLanes). What follows is needed next.
  i64 channels;
  float* output;
  i64 output_stride;
  Lookahead* lookahead;
  const float* units;  // Of each row's integers. The columns' are the last channel of `weights`.
};

// Computes products of one shape, cut into register tiles.
class Multiplier {
 public:
  Multiplier(Products products, int rows, int vectors);
  void operator()(const Product& product) const;
  int tiles() const { return groups_.count; }

 private:
  using Code = void (*)(const Product&, i64 first_row, i64 count, const char*& ahead, i64 step);

  RowGroups groups_;
  i64 vectors_, step_;
  Code larger_, smaller_;
};

// Chooses how many of the `left` vectors of output channels the next product should take.
int panel_vectors(int left);

}  // namespace voxwarp
