#include "conv/product.h"

#include "conv/register_tile.h"

namespace voxwarp {
namespace {

constexpr int kRowLimit = 12;

// The weights come from far away and are used for few tiles, so while it computes each register
// tile fetches its share of the next panel: from `ahead` on, `ahead_step` bytes a prefetch.
template <int Rows, int Vectors>
struct Tile {
  static constexpr int kStep = 4;
  static constexpr int kWeightFetches = ceil_div(Vectors * kLanes, 16);

  static void run(const Product& p, i64 row, const char* ahead, i64 ahead_step) {
    RegisterTile<Rows, Vectors> tile;
    const float* weights = p.weights;
    const i64 chunk_stride = p.chunk_stride;
    for (const ChannelRun* run = p.runs; run < p.runs_end; ++run) {
      const float* chunk = p.input + run->first_chunk * chunk_stride + row * kLanes;
      for (int left = run->channels; left > 0; left -= kLanes, chunk += chunk_stride) {
        const float *x = chunk, *end = x + std::min(left, kLanes);
        const float* next = left > kLanes ? chunk + chunk_stride : p.input + (row + Rows) * kLanes;
        const auto add = [&]() __attribute__((always_inline)) {
          tile.add(weights, [&](int i) { return splat(x[i * kLanes]); });
          weights += Vectors * kLanes, ++x;
        };
        for (; x + kStep <= end; next += kStep * Rows) {
          VOXWARP_UNROLL
          for (int i = 0; i < kStep * Rows; i += 16) __builtin_prefetch(next + i);
          VOXWARP_UNROLL
          for (int i = 0; i < kWeightFetches; ++i) {
            __builtin_prefetch(ahead, 0, 2), ahead += ahead_step;
          }
          VOXWARP_UNROLL
          for (int i = 0; i < kStep; ++i) add();
        }
        while (x < end) add();
      }
    }
    const i64 stride = p.output_stride;
    float* output = p.output + row * stride;
    tile.each([&](int i, int v, Vec sum) { store(output + i * stride + v * kLanes, sum); });
  }
};

}  // namespace

void multiply(const Product& product, int rows, int vectors) {
  const RowGroups groups(rows, max_rows(vectors, kRowLimit));
  const int bytes = vectors * sizeof(Vec), fetches = ceil_div(vectors * kLanes, 16);
  const int step = (4 * bytes + fetches * groups.count - 1) / (fetches * groups.count);
  const char* ahead = reinterpret_cast<const char*>(product.weights) + product.channels * bytes;
  for (int group = 0, row = 0; group < groups.count; row += groups.size(group++)) {
    TileTable<Tile, kRowLimit>::table[vectors - 1][groups.size(group) - 1](product, row, ahead,
                                                                           step);
    ahead += product.channels / 4 * fetches * step;
  }
}

int panel_vectors(int left) {
  if (left <= kMaxVectors) return left;
  return kRegisters == 16 ? 2 : left == 5 ? 3 : 4;
}

}  // namespace voxwarp
