#include "conv/transform.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace voxwarp {
namespace {

struct Copy {
  static constexpr int kIn = 1, kOut = 1;
  static VOXWARP_INLINE void apply(const Vec* d, Vec* r) { r[0] = d[0]; }
};

// F(2, 3) at the points 0, 1, -1 and infinity.
struct Input2 {
  static constexpr int kIn = 4, kOut = 4;
  static VOXWARP_INLINE void apply(const Vec* d, Vec* r) {
    r[0] = d[2] - d[0], r[1] = d[2] + d[1], r[2] = d[2] - d[1], r[3] = d[3] - d[1];
  }
};

struct Output2 {
  static constexpr int kIn = 4, kOut = 2;
  static VOXWARP_INLINE void apply(const Vec* m, Vec* r) {
    r[0] = m[0] + m[1] + m[2], r[1] = m[1] - m[2] + m[3];
  }
};

// F(4, 3) at 0, a, -a, b, -b and infinity, with a and b in eighths.
template <int A, int B>
struct Input4 {
  static constexpr int kIn = 6, kOut = 6;
  static VOXWARP_INLINE void apply(const Vec* d, Vec* r) {
    constexpr float a = A / 8.0f, b = B / 8.0f;
    const Vec even_a = d[4] - b * b * d[2], odd_a = d[3] - b * b * d[1];
    const Vec even_b = d[4] - a * a * d[2], odd_b = d[3] - a * a * d[1];
    r[0] = even_a - a * a * (d[2] - b * b * d[0]);
    r[1] = even_a + a * odd_a, r[2] = even_a - a * odd_a;
    r[3] = even_b + b * odd_b, r[4] = even_b - b * odd_b;
    r[5] = (d[5] - b * b * d[3]) - a * a * odd_a;
  }
};

// With the same points, a longer kernel has a shorter tile.
template <int A, int B, int Tile = 4>
struct Output4 {
  static constexpr int kIn = 6, kOut = Tile;
  static VOXWARP_INLINE void apply(const Vec* m, Vec* r) {
    constexpr float a = A / 8.0f, b = B / 8.0f;
    const Vec even[] = {m[1] + m[2], m[3] + m[4]}, odd[] = {m[1] - m[2], m[3] - m[4]};
    r[0] = m[0] + even[0] + even[1];
    r[1] = a * odd[0] + b * odd[1];
    if constexpr (Tile > 2) r[2] = a * a * even[0] + b * b * even[1];
    if constexpr (Tile > 3) r[3] = a * a * a * odd[0] + b * b * b * odd[1];
    r[Tile - 1] += m[5];
  }
};

// F(6, 3) at 0, 1, -1, 1/2, -1/2, 2, -2 and infinity.
struct Input6 {
  static constexpr int kIn = 8, kOut = 8;
  static VOXWARP_INLINE void apply(const Vec* d, Vec* r) {
    r[0] = (d[6] - d[0]) + 5.25f * (d[2] - d[4]);
    r[7] = (d[7] - d[1]) + 5.25f * (d[3] - d[5]);
    Vec even = d[6] + d[2] - 4.25f * d[4], odd = d[5] + d[1] - 4.25f * d[3];
    r[1] = even + odd, r[2] = even - odd;
    even = d[6] + 4 * d[2] - 5 * d[4], odd = d[5] + 4 * d[1] - 5 * d[3];
    r[3] = even + 0.5f * odd, r[4] = even - 0.5f * odd;
    even = d[6] + 0.25f * d[2] - 1.25f * d[4], odd = d[5] + 0.25f * d[1] - 1.25f * d[3];
    r[5] = even + 2 * odd, r[6] = even - 2 * odd;
  }
};

template <int Tile>
struct Output6 {
  static constexpr int kIn = 8, kOut = Tile;
  static VOXWARP_INLINE void apply(const Vec* m, Vec* r) {
    const Vec even[] = {m[1] + m[2], m[3] + m[4], m[5] + m[6]};
    const Vec odd[] = {m[1] - m[2], m[3] - m[4], m[5] - m[6]};
    r[0] = (m[0] + even[0]) + (even[1] + even[2]);
    r[1] = odd[0] + 0.5f * odd[1] + 2 * odd[2];
    r[2] = even[0] + 0.25f * even[1] + 4 * even[2];
    r[3] = odd[0] + 0.125f * odd[1] + 8 * odd[2];
    if constexpr (Tile > 4) r[4] = even[0] + 0.0625f * even[1] + 16 * even[2];
    if constexpr (Tile > 5) r[5] = odd[0] + 0.03125f * odd[1] + 32 * odd[2];
    r[Tile - 1] += m[7];
  }
};

// F(8, 3) at 0, infinity, and these points with both signs.
constexpr float kPoints8[] = {1, 0.375f, 1.25f, 2.5f};

struct Input8 {
  static constexpr int kIn = 10, kOut = 10;

  // Filters every other input with the factors z - p * p. `without[i]` lacks that of point i, and
  // begins at `d[Late]`. The result has all four.
  template <int Late>
  static VOXWARP_INLINE Vec filter(const Vec* d, Vec (&without)[4]) {
    constexpr float q[] = {kPoints8[0] * kPoints8[0], kPoints8[1] * kPoints8[1],
                           kPoints8[2] * kPoints8[2], kPoints8[3] * kPoints8[3]};
    Vec first[4], low[3], high[2];  // With the factors of point 0; of 0 and 1; of 2 and 3.
    VOXWARP_UNROLL
    for (int i = 0; i < 4; ++i) first[i] = d[2 * i + 2] - d[2 * i];
    VOXWARP_UNROLL
    for (int i = 0; i < 3; ++i) low[i] = first[i + 1] - q[1] * first[i];
    VOXWARP_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Vec* e = d + 2 * (Late + i);
      high[i] = e[4] - (q[2] + q[3]) * e[2] + q[2] * q[3] * e[0];
    }
    without[0] = high[1] - q[1] * high[0], without[1] = high[1] - high[0];
    without[2] = low[Late + 1] - q[3] * low[Late], without[3] = low[Late + 1] - q[2] * low[Late];
    return Late ? without[3] - q[3] * (low[1] - q[2] * low[0])
                : (low[2] - q[2] * low[1]) - q[3] * without[3];
  }

  static VOXWARP_INLINE void apply(const Vec* d, Vec* r) {
    Vec even[4], odd[4];
    r[0] = filter<1>(d, even), r[9] = filter<0>(d + 1, odd);
    VOXWARP_UNROLL
    for (int i = 0; i < 4; ++i) {
      r[2 * i + 1] = even[i] + kPoints8[i] * odd[i], r[2 * i + 2] = even[i] - kPoints8[i] * odd[i];
    }
  }
};

template <int Tile>
struct Output8 {
  static constexpr int kIn = 10, kOut = Tile;
  static VOXWARP_INLINE void apply(const Vec* m, Vec* r) {
    VOXWARP_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Vec halves[] = {m[2 * i + 1] + m[2 * i + 2], m[2 * i + 1] - m[2 * i + 2]};
      float power = 1;
      VOXWARP_UNROLL
      for (int j = 0; j < Tile; ++j, power *= kPoints8[i]) {
        r[j] = i ? r[j] + power * halves[j % 2] : halves[j % 2];
      }
    }
    r[0] += m[0], r[Tile - 1] += m[9];
  }
};

// Three taps at stride 2 are two taps on the even inputs, by F(Tile, 2), and one on the odd.
template <int Tile>
struct InputStrided {
  static constexpr int kIn = 2 * Tile + 1, kOut = kIn;
  static VOXWARP_INLINE void apply(const Vec* d, Vec* r) {
    if constexpr (Tile == 2) {  // At the points 0, 1 and infinity.
      r[0] = d[2] - d[0], r[1] = d[2], r[2] = d[4] - d[2];
    } else {  // At 0, 1, -1, 1/2 and infinity.
      const Vec low = d[4] - 0.5f * d[2], high = d[6] - 0.5f * d[4];
      r[3] = d[6] - d[2], r[0] = r[3] - 0.5f * (d[4] - d[0]);
      r[1] = high + low, r[2] = high - low, r[4] = (d[8] - d[4]) - 0.5f * r[3];
    }
    VOXWARP_UNROLL
    for (int i = 0; i < Tile; ++i) r[Tile + 1 + i] = d[2 * i + 1];
  }
};

template <int Tile>
struct OutputStrided {
  static constexpr int kIn = 2 * Tile + 1, kOut = Tile;
  static VOXWARP_INLINE void apply(const Vec* m, Vec* r) {
    if constexpr (Tile == 2) {
      r[0] = m[0] + m[1] + m[3], r[1] = m[1] + m[2] + m[4];
    } else {
      const Vec even = m[1] + m[2], odd = m[1] - m[2];
      r[0] = (m[0] + m[5]) + (even + m[3]), r[1] = (odd + m[6]) + 0.5f * m[3];
      r[2] = (even + m[7]) + 0.25f * m[3], r[3] = (odd + m[8]) + (m[4] + 0.125f * m[3]);
    }
  }
};

// Computes cos(2 pi turns / n) at compile time, which std::cos can't.
constexpr float cosine(int turns, int n) {
  const double x = 6.283185307179586 * std::min(turns % n, n - turns % n) / n;
  double sum = 1, term = 1;
  for (int i = 2; i < 40; i += 2) sum += term *= -x * x / (i * (i - 1));
  return sum;
}

// The real DFT of winograd_matrices.py, for an even `N`. Inputs j and N - j share their factors,
// and so do the frequencies k and N / 2 - k, which leaves under a third of the matrix's work.
template <int N>
struct InputFourier {
  static constexpr int kIn = N, kOut = 3 * N / 2 - 1, kHalf = N / 2;
  static constexpr auto kCosines = [] {  // In steps of a quarter of the DFT's.
    std::array<float, 4 * N> all{};
    for (int i = 0; i < 4 * N; ++i) all[i] = cosine(i, 4 * N);
    return all;
  }();

  static VOXWARP_INLINE void put(int k, Vec real, Vec imaginary, Vec* r) {
    if (k == 0 || k == kHalf) return void(r[k ? kOut - 1 : 0] = real);
    const Vec turned = -0.8660254f * imaginary;
    r[3 * k - 2] = real, r[3 * k - 1] = turned + 0.5f * real, r[3 * k] = turned - 0.5f * real;
  }

  static VOXWARP_INLINE void apply(const Vec* d, Vec* r) {
    VOXWARP_UNROLL
    for (int k = 0; k <= kHalf / 2; ++k) {
      Vec real[2] = {d[0], -Vec{}}, imaginary[2] = {-Vec{}, -Vec{}};  // Of even and of odd j.
      real[kHalf % 2] += k % 2 ? -d[kHalf] : d[kHalf];
      VOXWARP_UNROLL
      for (int j = 1; j < kHalf; ++j) {
        real[j % 2] += kCosines[4 * j * k % (4 * N)] * (d[j] + d[N - j]);
        imaginary[j % 2] += kCosines[(4 * j * k + 3 * N) % (4 * N)] * (d[j] - d[N - j]);
      }
      put(k, real[0] + real[1], imaginary[1] + imaginary[0], r);
      if (2 * k < kHalf) put(kHalf - k, real[0] - real[1], imaginary[1] - imaginary[0], r);
    }
  }
};

// Calls body(from, to, place in the run) for each vector.
template <class Item, class Body>
VOXWARP_INLINE void each_turn(const Sweep& sweep, Body body) {
  const Sweep::Loop outer = sweep.outer, inner = sweep.inner;
  const Item* const first_from = static_cast<const Item*>(sweep.from);
  float* const first_to = sweep.to;
  const i64 floats = sweep.floats;
  for (i64 i = 0; i < outer.count; ++i) {
    const Item* from = first_from + i * outer.from_step;
    float* to = first_to + i * outer.to_step;
    for (i64 j = inner.count; j > 0; --j, from += inner.from_step, to += inner.to_step) {
      for (i64 at = 0; at < floats; at += kLanes) {
        body(opaque(from + at), opaque(to + at), at);
      }
    }
  }
}

// `begin(at)` gives what is done to the inputs at that place of a run.
template <class Code, class Item, class Begin>
VOXWARP_INLINE void apply_all(const Sweep& sweep, Begin begin) {
  i64 from_at[Code::kIn];
  for (int i = 0; i < Code::kIn; ++i) from_at[i] = sweep.from_at[i];
  const i64 to_stride = sweep.to_stride;
  each_turn<Item>(sweep, [&](const Item* from, float* to, i64 at) __attribute__((always_inline)) {
    Vec in[Code::kIn], out[Code::kOut];
    const auto first = begin(at);
    VOXWARP_UNROLL
    for (int i = 0; i < Code::kIn; ++i) in[i] = first(load(from + from_at[i]));
    Code::apply(in, out);
    VOXWARP_UNROLL
    for (int j = 0; j < Code::kOut; ++j, to = opaque(to + to_stride)) store(to, out[j]);
  });
}

template <class Code>
void unrolled(const Sweep& sweep) {
  apply_all<Code, float>(sweep, [](i64) { return [](Vec x) { return x; }; });
}

template <class Code>
void unrolled_begun(const Sweep& sweep, const ShortBeginning& beginning) {
  const auto with = [&, b = beginning](auto item, auto activate) __attribute__((always_inline)) {
    apply_all<Code, decltype(item)>(sweep, [&](i64 at) {
      const Vec scale = load(b.scale + at), shift = load(b.shift + at);
      return [=](Vec x) { return activate(x * scale + shift); };
    });
  };
  const auto relu = [](Vec y) { return vmax(Vec{}, y); };
  const auto leaky = [slope = splat(beginning.slope)](Vec y) { return vmax(y * slope, y); };
  if (beginning.slope == 0) return beginning.reads_halves ? with(Half{}, relu) : with(0.0f, relu);
  beginning.reads_halves ? with(Half{}, leaky) : with(0.0f, leaky);
}

template <class Code>
bool computes(const std::vector<float>& matrix, int outputs) {
  if (outputs != Code::kOut || matrix.size() != Code::kIn * Code::kOut) return false;
  for (int i = 0; i < Code::kIn; ++i) {
    Vec unit[Code::kIn] = {}, column[Code::kOut];
    unit[i] = splat(1);
    Code::apply(unit, column);
    for (int j = 0; j < Code::kOut; ++j) {
      const float entry = matrix[j * Code::kIn + i];
      if (std::abs(column[j][0] - entry) > 1e-6f * (1 + std::abs(entry))) return false;
    }
  }
  return true;
}

template <class... Code>
auto find_unrolled(const std::vector<float>& matrix, int outputs) {
  Transform::Unrolled found;
  const auto offer = [&](auto code) {
    using Each = decltype(code);
    if (!computes<Each>(matrix, outputs)) return;
    found.plain = unrolled<Each>;
    if constexpr (Each::kIn == Each::kOut) found.begun = unrolled_begun<Each>;
    if constexpr (Each::kIn <= Each::kOut) found.rounded = unrolled_rounded<Each>;
  };
  (offer(Code{}), ...);
  return found;
}

}  // namespace

Transform::Transform(const std::vector<float>& matrix, int outputs)
    : inputs_(matrix.size() / outputs),
      outputs_(outputs),
      block_(round_up(outputs, 10) <= round_up(outputs, 8) ? 10 : 8),
      blocks_(round_up(outputs, block_) * inputs_),
      unrolled_(
          find_unrolled<Copy, Input2, Output2, Input4<5, 12>, Output4<5, 12>, Input4<8, 16>,
                        Output4<8, 16>, Output4<5, 12, 3>, Output4<5, 12, 2>, Input6, Output6<6>,
                        Output6<5>, Output6<4>, Input8, Output8<8>, Output8<7>, InputStrided<2>,
                        OutputStrided<2>, InputStrided<4>, OutputStrided<4>, InputFourier<10>,
                        InputFourier<12>, InputFourier<14>, InputFourier<22>>(matrix, outputs)) {
  if (inputs_ > kMaxPoints || outputs_ > kMaxPoints) throw std::length_error("too many points");
  for (int j = 0; j < outputs_; ++j) {
    for (int i = 0; i < inputs_; ++i) {
      blocks_[(j / block_ * inputs_ + i) * block_ + j % block_] = matrix[j * inputs_ + i];
    }
  }
}

void Transform::general(const Sweep& sweep) const {
  block_ == 10 ? general<10>(sweep) : general<8>(sweep);
}

template <int Block>
void Transform::general(const Sweep& sweep) const {
  const int inputs = inputs_, outputs = outputs_;
  const i64 *from_at = sweep.from_at.data(), to_stride = sweep.to_stride;
  each_turn<float>(sweep, [&](const float* from, float* to, i64) __attribute__((always_inline)) {
    const float* factor = blocks_.data();
    for (int first = 0; first < outputs; first += Block) {
      Vec sum[Block] = {};
      for (int i = 0; i < inputs; ++i, factor += Block) {
        const Vec x = load(from + from_at[i]);
        VOXWARP_UNROLL
        for (int j = 0; j < Block; ++j) sum[j] += factor[j] * x;
      }
      VOXWARP_UNROLL
      for (int j = 0; j < Block; ++j) {
        if (first + j < outputs) store(to + (first + j) * to_stride, sum[j]);
      }
    }
  });
}

}  // namespace voxwarp
