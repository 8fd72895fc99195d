// The block of a matrix product that lives in registers: some pixels by some vectors of channels.
#pragma once

#include <algorithm>
#include <array>

#include "core/simd.h"

namespace voxwarp {

constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;

// Counts the rows that leave a register free for each vector of weights, and one for the input.
constexpr int max_rows(int vectors, int limit) {
  return std::min((kRegisters - vectors - 1) / vectors, limit);
}

struct MultiplyAdd {
  VOXWARP_INLINE Vec operator()(Vec a, Vec b, Vec sum) const { return sum + a * b; }
};

// This multiply-add is for a loop over `RegisterTile::add` that is marked VOXWARP_UNROLL_STEPS.
// Once it has unrolled that, GCC moves the sums from register to register and spills some. So with
// AVX2, where the loop's own instructions count most, the instruction is spelled out. Elsewhere the
// loop is not unrolled.
#if defined(__AVX2__) && !defined(__AVX512F__)
#define VOXWARP_UNROLL_STEPS VOXWARP_UNROLL
struct InPlace {
  VOXWARP_INLINE Vec operator()(Vec a, Vec b, Vec sum) const {
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
};
#else
#define VOXWARP_UNROLL_STEPS _Pragma("GCC unroll 1")
using InPlace = MultiplyAdd;
#endif

template <int Rows, int Vectors, class Sum = Vec>
struct RegisterTile {
  Sum sum[Rows][Vectors] = {};

  // sum[row] += input(row) * weights
  template <class Input, class Step = MultiplyAdd>
  VOXWARP_INLINE void add(const float* weights, Input input, Step step = {}) {
    Vec w[Vectors];
    VOXWARP_UNROLL
    for (int v = 0; v < Vectors; ++v) w[v] = load(weights + v * kLanes);
    VOXWARP_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec x = input(row);
      VOXWARP_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[row][v] = step(x, w[v], sum[row][v]);
    }
  }

  template <class Visit>
  VOXWARP_INLINE void each(Visit visit) {
    VOXWARP_UNROLL
    for (int row = 0; row < Rows; ++row) {
      VOXWARP_UNROLL
      for (int v = 0; v < Vectors; ++v) visit(row, v, sum[row][v]);
    }
  }
};

// Lists Tile<Arithmetic, rows, vectors>::run for each shape, as table[vectors - 1][rows - 1].
template <template <class, int, int> class Tile, class Arithmetic, int Limit>
struct TileTable {
  template <int Vectors, int... Row>
  static constexpr auto by_rows(std::integer_sequence<int, Row...>) {
    constexpr int most = Arithmetic::rows(Vectors, Limit);
    return std::array{&Tile<Arithmetic, std::min(Row + 1, most), Vectors>::run...};
  }
  template <int... Vector>
  static constexpr auto by_vectors(std::integer_sequence<int, Vector...>) {
    return std::array{by_rows<Vector + 1>(std::make_integer_sequence<int, Limit>{})...};
  }
  static constexpr auto table = by_vectors(std::make_integer_sequence<int, kMaxVectors>{});
};

// Divides `rows` into as few and as equal tiles as can be.
struct RowGroups {
  RowGroups(int rows, int most)
      : count((rows + most - 1) / most), least(rows / count), larger(rows % count) {}
  int size(int group) const { return least + (group < larger); }

  int count, least, larger;
};

}  // namespace voxwarp
