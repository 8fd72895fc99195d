#include "conv/window_tiles.h"

#include "conv/register_tile.h"

namespace voxwarp {
namespace {

// One pointer for each row has to fit in the general registers.
constexpr int kRowLimit = 10;

VOXWARP_INLINE void advance(Work& w, int positions) {
  w.input_at += positions, w.output_at += positions, w.units += positions;
  w.lookahead->fetch(positions);
}

// This is not inlined, so that one copy serves tiles of every height.
template <int Vectors, bool Whole>
__attribute__((noinline)) void store_rows(const Work& w, const Vec (*sums)[Vectors], int rows) {
  const int lanes = w.width - (Vectors - 1) * kLanes;
  const auto part = [&](int v, const float* from) {
    return Whole || v < Vectors - 1 ? load(from + v * kLanes) : load(from + v * kLanes, lanes);
  };
  const bool accumulate = w.accumulate, ends = w.ending;
  const ShortEnding ending = ends ? *w.ending : ShortEnding{};
  float* const output = w.output;
  const int* const output_at = w.output_at;
  const i64 columns = w.columns;
  Vec bias[Vectors];
  for (int v = 0; v < Vectors; ++v) bias[v] = ending.bias ? part(v, ending.bias) : Vec{};
  for (int row = 0; row < rows; ++row) {
    const i64 at = output_at[row] * columns;
    VOXWARP_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Vec x = sums[row][v] + bias[v];
      if (accumulate) x += part(v, output + at);
      if (ending.addend) x += part(v, ending.addend + at);
      if (ends) x = vmin(splat(ending.high), vmax(splat(ending.low), x < 0 ? x * ending.slope : x));
      float* to = output + at + v * kLanes;
      Whole || v < Vectors - 1 ? store(to, x) : store(to, x, lanes);
    }
  }
}

template <int Rows, int Vectors>
VOXWARP_INLINE void store_tile(const Work& w, RegisterTile<Rows, Vectors>& tile) {
  if (w.width == Vectors * kLanes && !w.accumulate && !w.ending) {
    float* const output = w.output;
    const int* const output_at = w.output_at;
    const i64 columns = w.columns;
    return tile.each([&](int row, int v, Vec sum) {
      store(output + output_at[row] * columns + v * kLanes, sum);
    });
  }
  Vec sums[Rows][Vectors];
  tile.each([&](int row, int v, Vec sum) { sums[row][v] = sum; });
  w.width == Vectors* kLanes ? store_rows<Vectors, true>(w, sums, Rows)
                             : store_rows<Vectors, false>(w, sums, Rows);
}

// Computes `count` register tiles. Meanwhile each fetches its share of the next pass's weights:
// `step` bytes a tap, from `ahead` on.
template <class Arithmetic, int Rows, int Vectors>
struct Dense {
  static void run(Work& w, int count, const char*& weights_ahead, i64 step) {
    const char* ahead = weights_ahead;
    for (; count > 0; --count, advance(w, Rows)) one(w, ahead, step);
    weights_ahead = ahead;
  }

  static VOXWARP_INLINE void one(const Work& w, const char*& ahead, i64 step) {
    RegisterTile<Rows, Vectors, typename Arithmetic::Sum> tile;
    const float* rows[Rows];
    VOXWARP_UNROLL
    for (int row = 0; row < Rows; ++row) rows[row] = opaque(w.input + w.input_at[row]);
    for (int row = 0; w.ending && row < Rows; ++row) {
      const i64 at = i64(w.output_at[row]) * w.columns;
      for (int c = 0; c < Vectors * kLanes; c += 16) {
        __builtin_prefetch(w.output + at + c);
        if (w.ending->addend) __builtin_prefetch(w.ending->addend + at + c);
      }
    }
    const float* weights = w.weights;
    for (const int *tap = w.taps, *end = tap + w.tap_count; tap < end; ++tap) {
      const i64 offset = *tap;
      if (Rows < kRowLimit - 1) __builtin_prefetch(ahead, 0, 2), ahead += step;
      const auto input = [&](int row) { return Arithmetic::broadcast(rows[row] + offset); };
      using Step = std::conditional_t<Arithmetic::kIsInteger, Arithmetic, MultiplyAdd>;
      tile.add(weights, input, Step{});
      weights += Vectors * kLanes;
    }
    if constexpr (Arithmetic::kIsInteger) {
      RegisterTile<Rows, Vectors> floats;
      tile.each([&](int row, int v, Ints sum) {
        floats.sum[row][v] = to_float(sum) * load(weights + v * kLanes) * w.units[row];
      });
      store_tile(w, floats);
    } else {
      store_tile(w, tile);
    }
  }
};

template <int Rows, bool Maximum>
void channelwise(const Work& w) {
  RegisterTile<Rows, 1> tile;
  const float* rows[Rows];
  for (int row = 0; row < Rows; ++row) rows[row] = w.input + w.input_at[row];
  if (Maximum) tile.each([](int, int, Vec& sum) { sum = splat(-__builtin_inff()); });
  for (int tap = 0; tap < w.tap_count; ++tap) {
    const i64 offset = w.taps[tap];
    if (Maximum) {
      tile.each([&](int row, int, Vec& sum) { sum = vmax(load(rows[row] + offset), sum); });
    } else {
      tile.add(w.weights + tap * kLanes, [&](int row) { return load(rows[row] + offset); });
    }
  }
  store_tile(w, tile);
}

template <bool Maximum>
void scattered_pass(Work& w, int positions) {
  for (; positions >= 8; positions -= 8, advance(w, 8)) channelwise<8, Maximum>(w);
  for (; positions > 0; --positions, advance(w, 1)) channelwise<1, Maximum>(w);
}

// Neighbours along x share their inputs, so each is loaded once.
template <int Rows, int Width>
void sliding(const Work& w) {
  RegisterTile<Rows, 1> tile;
  const i64 pitch = w.taps[1] - w.taps[0];
  for (int tap = 0; tap < w.tap_count; tap += Width) {
    const float* from = w.input + w.input_at[0] + w.taps[tap];
    Vec weights[Width];
    VOXWARP_UNROLL
    for (int i = 0; i < Width; ++i) weights[i] = load(w.weights + (tap + i) * kLanes);
    VOXWARP_UNROLL
    for (int x = 0; x < Rows + Width - 1; ++x, from += pitch) {
      const Vec value = load(from);
      VOXWARP_UNROLL
      for (int i = 0; i < Width; ++i) {
        if (x >= i && x - i < Rows) tile.sum[x - i][0] += value * weights[i];
      }
    }
  }
  store_tile(w, tile);
}

template <int Width>
void sliding_pass(Work& w, int positions, int row) {
  for (; positions > 0; positions -= row) {
    int left = row;
    constexpr int kMost = kRegisters == 32 ? 16 : 15 - Width;
    for (; left >= kMost; left -= kMost, advance(w, kMost)) sliding<kMost, Width>(w);
    for (; left == 8; left -= 8, advance(w, 8)) sliding<8, Width>(w);
    for (; left >= 7; left -= 7, advance(w, 7)) sliding<7, Width>(w);
    for (; left >= 4; left -= 4, advance(w, 4)) sliding<4, Width>(w);
    for (; left > 0; --left, advance(w, 1)) sliding<1, Width>(w);
  }
}

}  // namespace

void dense_pass(Work w, int positions, Products products) {
  const int vectors = ceil_div(w.width, kLanes);
  with_arithmetic(products, [&](auto arithmetic) {
    const RowGroups groups(positions, arithmetic.rows(vectors, kRowLimit));
    const auto& by_rows = TileTable<Dense, decltype(arithmetic), kRowLimit>::table[vectors - 1];
    const char* ahead = reinterpret_cast<const char*>(w.weights + w.tap_count * vectors * kLanes);
    const i64 step = ceil_div(vectors * sizeof(Vec), groups.count);
    by_rows[groups.size(0) - 1](w, groups.larger, ahead, step);
    by_rows[groups.least - 1](w, groups.count - groups.larger, ahead, step);
  });
}

void maximum_pass(Work w, int positions) { scattered_pass<true>(w, positions); }

void channelwise_pass(Work w, int positions, int row, int kernel_width) {
  switch (kernel_width) {
    case 3:
      return sliding_pass<3>(w, positions, row);
    case 5:
      return sliding_pass<5>(w, positions, row);
    case 7:
      return sliding_pass<7>(w, positions, row);
  }
  scattered_pass<false>(w, positions);
}

}  // namespace voxwarp
