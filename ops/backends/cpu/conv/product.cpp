#include "conv/product.h"

namespace voxwarp {
namespace {

constexpr int kRowLimit = 12;

// In a fetching period a tile fetches this many times from the next product's weights: half as
// often as it reads a line of its own.
constexpr int weight_fetches(int vectors) { return ceil_div(kFetchPeriod * vectors * kLanes, 32); }

// Computes `count` register tiles, one below the other. Weights come from far away and are used few
// times, so meanwhile each tile fetches its share of the next product's, from `ahead` on.
template <class Arithmetic, int Rows, int Vectors>
struct Tiles {
  static constexpr int kFetches = weight_fetches(Vectors);

  static void run(const Product& p, i64 row, i64 count, const char*& weights_ahead, i64 step) {
    Lookahead::Cursor cursor = p.lookahead->cursor;
    const char* ahead = weights_ahead;
    for (; count > 0; --count, row += Rows) {
      RegisterTile<Rows, Vectors, typename Arithmetic::Sum> tile;
      const float* weights = p.weights;
      const auto add = [&](const float* x) __attribute__((always_inline)) {
        const auto input = [&](int i) { return Arithmetic::broadcast(x + i * kChunk); };
        tile.add(weights, input, Arithmetic{});
        weights += Vectors * kLanes;
      };
      const float* const input = p.input + row * kChunk;
      for (const Chunk* chunk = p.chunks; chunk < p.chunks_end; ++chunk) {
        if (__builtin_expect(cursor.next >= cursor.end, 0)) cursor = p.lookahead->turn();
        const float* x = input + chunk->offset;
        const float* next = input + (chunk + 1 < p.chunks_end ? chunk[1].offset : Rows * kChunk);
        VOXWARP_UNROLL
        for (int i = 0; i < Rows; ++i) __builtin_prefetch(next + i * kChunk);
        const float* const end = x + chunk->channels;
#pragma GCC unroll 1
        for (; x + kFetchPeriod <= end; x += kFetchPeriod) {
          __builtin_prefetch(reinterpret_cast<const void*>(cursor.next), 0, 2);
          cursor.next += cursor.step;
          VOXWARP_UNROLL
          for (int i = 0; i < kFetches; ++i, ahead += step) __builtin_prefetch(ahead, 0, 2);
          VOXWARP_UNROLL_STEPS
          for (int i = 0; i < kFetchPeriod; ++i) add(x + i);
        }
#pragma GCC unroll 1
        for (; x < end; ++x) add(x);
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
    }
    p.lookahead->cursor = cursor, weights_ahead = ahead;
  }
};

}  // namespace

Multiplier::Multiplier(Products products, int rows, int vectors)
    : groups_(rows, with_arithmetic(products, [=](auto a) { return a.rows(vectors, kRowLimit); })),
      vectors_(vectors),
      step_(
          ceil_div(kFetchPeriod * vectors * sizeof(Vec), weight_fetches(vectors) * groups_.count)) {
  with_arithmetic(products, [&](auto arithmetic) {
    const auto& by_rows = TileTable<Tiles, decltype(arithmetic), kRowLimit>::table[vectors - 1];
    larger_ = by_rows[groups_.size(0) - 1], smaller_ = by_rows[groups_.least - 1];
  });
}

void Multiplier::operator()(const Product& p) const {
  auto* ahead = reinterpret_cast<const char*>(p.weights + p.channels * vectors_ * kLanes);
  if (groups_.larger) larger_(p, 0, groups_.larger, ahead, step_);
  smaller_(p, groups_.larger * (groups_.least + 1), groups_.count - groups_.larger, ahead, step_);
}

int panel_vectors(int left) {
  if (left <= kMaxVectors) return left;
  return kRegisters == 16 ? 2 : left == 5 ? 3 : 4;
}

}  // namespace voxwarp
