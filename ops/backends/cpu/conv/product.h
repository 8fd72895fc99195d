// The matrix product at the heart of Winograd convolution: tiles by channels times channels by
// output channels, for one frequency.
#pragma once

#include <vector>

#include "conv/integers.h"
#include "conv/lookahead.h"

namespace voxwarp {

constexpr int kQuad = 4;  // Channels that one turn of a register tile's loop takes.

// Up to kChunk input channels that take part, as (rows, kChunk) floats at `offset` in the input.
// The parts of a concatenation each begin a new chunk. For integer products, a pair counts as one
// channel here, and a chunk has whole quads.
struct Chunk {
  int offset, channels;
};

// Lists where a product finds its channels in a row of the input: first the quads, then the single
// ones that are left over. A sum over few channels can't afford more than this one plain loop.
struct Channels {
  struct Quad {
    int at, ahead;  // Meanwhile, input that is needed later is fetched from `ahead`.
  };

  explicit Channels(const std::vector<Chunk>& chunks = {});

  std::vector<Quad> quads;
  std::vector<int> singles;
  std::vector<int> places;  // Of the chunks' channels in this order, which the weights follow.
};

struct Product {
  const float* input;
  const Channels* channels;
  const float* weights;  // (weight_rows, vectors * kLanes). What follows is needed next.
  i64 weight_rows;
  float* output;
  i64 output_stride;
  const float* units;  // Of each row's integers. The columns' are the last row of `weights`.
  Lookahead::Cursor cursor;
  const char* weights_ahead;
};

// Computes products of one shape, cut into register tiles.
class Multiplier {
 public:
  Multiplier(Products products, int rows, int vectors);
  int tiles() const { return groups_.count; }

  // Moves the product's `weights` on to the next one's.
  void operator()(Product& p) const {
    const float* next = p.weights + p.weight_rows * vectors_ * kLanes;
    p.weights_ahead = reinterpret_cast<const char*>(next);
    if (larger_rows_) larger_(p, 0, larger_rows_, step_);
    smaller_(p, larger_rows_, rows_, step_);
    p.weights = next;
  }

 private:
  using Code = void (*)(Product&, i64 first_row, i64 end_row, i64 step);

  RowGroups groups_;
  i64 rows_, larger_rows_, vectors_, step_;
  Code larger_, smaller_;
};

// Chooses how many of the `left` vectors of output channels the next product should take.
constexpr int panel_vectors(int left) {
  if (left <= kMaxVectors) return left;
  return kRegisters == 16 ? 2 : left == 5 ? 3 : 4;
}

}  // namespace voxwarp
