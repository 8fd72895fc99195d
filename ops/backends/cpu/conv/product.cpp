#include "conv/product.h"

namespace voxwarp {
namespace {

constexpr int kRowLimit = 12;

// For each quad a tile fetches this many times from the next product's weights: half as often as it
// reads a line of its own.
constexpr int weight_fetches(int vectors) { return ceil_div(kQuad * vectors * kLanes, 32); }

// Computes register tiles, one below the other. Weights come from far away and are used few times,
// so meanwhile each tile fetches its share of the next product's, `step` bytes at a time.
template <class Arithmetic, int Rows, int Vectors>
struct Tiles {
  static constexpr int kFetches = weight_fetches(Vectors);

  static void run(Product& p, i64 row, i64 end_row, i64 step) {
    const char* ahead = p.weights_ahead;
    std::uintptr_t far = p.cursor.next;
    const std::uintptr_t far_step = p.cursor.step;
    do {
      RegisterTile<Rows, Vectors, typename Arithmetic::Sum> tile;
      const float* weights = p.weights;
      const float* const input = p.input + row * kChunk;
      const auto add = [&](const float* x) __attribute__((always_inline)) {
        const auto each = [&](int i) { return Arithmetic::broadcast(x + i * kChunk); };
        tile.add(weights, each, Arithmetic{});
        weights += Vectors * kLanes;
      };
#pragma GCC unroll 1
      for (const Channels::Quad& quad : p.channels->quads) {
        const float *x = opaque(input + quad.at), *later = input + quad.ahead;
        VOXWARP_UNROLL
        for (int i = 0; i < Rows; i += kChunk / kQuad) __builtin_prefetch(later + i * kChunk);
        __builtin_prefetch(reinterpret_cast<const void*>(far), 0, 2), far += far_step;
        VOXWARP_UNROLL
        for (int i = 0; i < kFetches; ++i, ahead += step) {
          __builtin_prefetch(ahead, 0, 2);
        }
        VOXWARP_UNROLL_STEPS
        for (int i = 0; i < kQuad; ++i) add(x + i);
      }
      if constexpr (!Arithmetic::kIsInteger) {
#pragma GCC unroll 1
        for (const int at : p.channels->singles) add(input + at);
      }
      const i64 stride = p.output_stride;
      float* output = p.output + row * stride;
      const float* units = p.units + row;
      tile.each([&](int i, int v, auto sum) {
        if constexpr (Arithmetic::kIsInteger) {
          store(output + v * kLanes, to_float(sum) * load(weights + v * kLanes) * units[i]);
        } else {
          store(output + v * kLanes, sum);
        }
        if (v == Vectors - 1) output = opaque(output + stride);
      });
    } while ((row += Rows) < end_row);
    p.cursor.next = far, p.weights_ahead = ahead;
  }
};

}  // namespace

Channels::Channels(const std::vector<Chunk>& chunks) {
  int first_single = 0;
  for (const Chunk& chunk : chunks) first_single += chunk.channels / kQuad * kQuad;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    // A chunk's quads take turns to fetch the rows of the next chunk, or of the tile below.
    const int next = i + 1 < chunks.size() ? chunks[i + 1].offset : chunks[0].offset + 6 * kChunk;
    int c = 0;
    for (; c + kQuad <= chunks[i].channels; c += kQuad) {
      for (int j = 0; j < kQuad; ++j) places.push_back(quads.size() * kQuad + j);
      quads.push_back({chunks[i].offset + c, next + c / kQuad * kChunk});
    }
    for (; c < chunks[i].channels; ++c) {
      places.push_back(first_single + singles.size());
      singles.push_back(chunks[i].offset + c);
    }
  }
}

Multiplier::Multiplier(Products products, int rows, int vectors)
    : groups_(rows, with_arithmetic(products, [=](auto a) { return a.rows(vectors, kRowLimit); })),
      rows_(rows),
      larger_rows_(groups_.larger * (groups_.least + 1)),
      vectors_(vectors),
      step_(ceil_div(kQuad * vectors * sizeof(Vec), weight_fetches(vectors) * groups_.count)) {
  with_arithmetic(products, [&](auto arithmetic) {
    const auto& by_rows = TileTable<Tiles, decltype(arithmetic), kRowLimit>::table[vectors - 1];
    larger_ = by_rows[groups_.size(0) - 1], smaller_ = by_rows[groups_.least - 1];
  });
}

}  // namespace voxwarp
