#include "conv/product.h"

#include "conv/register_tile.h"

namespace voxwarp {
namespace {

constexpr int kRowLimit = 12;

// Inputs and weights come from far away and are used few times, so while it computes each register
// tile fetches its share of the next product's: `lines` of weights for each chunk, from `ahead` on.
template <int Rows, int Vectors>
struct Tile {
  static const float* run(const Product& p, i64 row, const float* ahead, i64 lines) {
    RegisterTile<Rows, Vectors> tile;
    const float* weights = p.weights;
    for (const ChannelRun* run = p.runs; run < p.runs_end; ++run) {
      const float* chunk = p.input + run->first_chunk * p.chunk_stride + row * kLanes;
      for (int left = run->channels; left > 0; left -= kLanes, chunk += p.chunk_stride) {
        for (i64 i = 0; i < lines; ++i, ahead += 16) __builtin_prefetch(ahead, 0, 2);
        if (p.input_ahead) {
          VOXWARP_UNROLL
          for (int i = 0; i < Rows * kLanes; i += 16) {
            __builtin_prefetch(chunk + p.input_ahead + i, 0, 2);
          }
        }
        const float *x = chunk, *end = x + std::min(left, kLanes);
        // Unrolled, GCC reorders the steps and runs out of registers.
#pragma GCC unroll 1
        for (; x < end; ++x) {
          tile.add(weights, [&](int i) { return splat(x[i * kLanes]); });
          weights += Vectors * kLanes;
        }
      }
    }
    const i64 stride = p.output_stride;
    float* output = p.output + row * stride;
    tile.each([&](int i, int v, Vec sum) { store(output + i * stride + v * kLanes, sum); });
    return ahead;
  }
};

}  // namespace

void multiply(const Product& product, int rows, int vectors) {
  const RowGroups groups(rows, max_rows(vectors, kRowLimit));
  const int lines = (vectors * kLanes * kLanes / 16 + groups.count - 1) / groups.count;
  const float* ahead = product.weights + product.channels * vectors * kLanes;
  for (int group = 0, row = 0; group < groups.count; row += groups.size(group++)) {
    const auto tile = TileTable<Tile, kRowLimit>::table[vectors - 1][groups.size(group) - 1];
    ahead = tile(product, row, ahead, lines);
  }
}

int panel_vectors(int left) {
  if (left <= kMaxVectors) return left;
  return kRegisters == 16 ? 2 : left == 5 ? 3 : 4;
}

}  // namespace voxwarp
