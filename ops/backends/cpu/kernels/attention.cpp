// Computes softmax(query key^T * scale + biases) value, without storing the scores. Vectors run
// along the queries, so the softmax needs no sums across lanes. Python (attention.py) supplies
// where each matrix lies, and the biases in the order in which they are read.
#include <algorithm>

#include "conv/register_tile.h"
#include "core/kernel.h"
#include "core/memory.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

constexpr int kRows = 4, kVectors = 3, kPanel = kVectors * kLanes;  // kPanel queries at a time.
using Tile = RegisterTile<kRows, kVectors>;

// Computes 2^x to 2e-7, for x <= 0. It is 0 from -127 down, and NaN stays NaN.
VOXWARP_INLINE Vec power_of_two(Vec x) {
  const Vec magic = splat(0x1.8p23f + 127);  // Adding it leaves the exponent in the lowest bits.
  x = vmax(splat(-127), x);
  const Vec whole = x + magic, f = x - (whole - magic);
  const Vec high = (f * 1.32647248e-3f + 9.67151299e-3f) * f + 5.55073358e-2f;
  return (((high * f + 0.240222424f) * f + 0.693147004f) * f + 1) * (Vec)((Ints)whole << 23);
}

// A batch of matrices, anywhere in a tensor.
struct Matrices {
  explicit Matrices(const Arguments& a)
      : tensor(a.buffer("tensor")),
        starts(a.integers("starts")),
        row_stride(a.integer("row_stride")),
        column_stride(a.integer("column_stride")) {}

  float* row(i64 matrix, i64 index) const {
    return tensor->data() + starts[matrix] + index * row_stride;
  }

  // Copies a matrix to rows of `pitch`, and fills them and `padded_rows` up with zeros.
  void copy(i64 matrix, i64 rows, i64 columns, float* to, i64 padded_rows, i64 pitch) const {
    std::fill_n(to, padded_rows * pitch, 0.0f);
    for (i64 i = 0; i < rows; ++i, to += pitch) {
      const float* from = row(matrix, i);
      i64 c = 0;
      for (; column_stride == 1 && c + kLanes <= columns; c += kLanes)
        store(to + c, load(from + c));
      for (; c < columns; ++c) to[c] = from[c * column_stride];
    }
  }

  BufferRef tensor;
  std::vector<i64> starts;
  i64 row_stride, column_stride;
};

struct Bias {
  const float* tables;       // (table, panel, key, query of the panel), in powers of two.
  std::vector<i64> choices;  // Each matrix's table.
};

class Attention : public Kernel {
 public:
  explicit Attention(const Arguments& a)
      : query_(a.child("query")),
        key_(a.child("key")),
        value_(a.child("value")),
        result_(a.child("result")),
        queries_(a.integer("queries")),
        keys_(a.integer("keys")),
        depth_(a.integer("depth")),
        width_(a.integer("width")),
        panels_(ceil_div(queries_, kPanel)),
        scale_(a.real("scale")) {
    for (const Arguments& bias : a.children("biases")) {
      biases_.push_back({bias.borrowed_reals("tables"), bias.integers("choices")});
    }
  }

  void run() override {
    constexpr i64 kEnoughTasks = 128;
    const i64 matrices = query_.starts.size();
    const i64 shares = std::min(ceil_div(kEnoughTasks, matrices), panels_);
    parallel_for(matrices * shares, [&](i64 task) {
      const i64 share = task % shares;
      run_panels(task / shares, panels_ * share / shares, panels_ * (share + 1) / shares);
    });
  }

 private:
  // Stores a panel's scores as (key, query).
  void score(const float* keys, const float* queries, float* scores) const {
    const i64 depth = depth_;
    for (i64 k = 0; k < keys_; k += kRows, keys += kRows * depth, scores += kRows * kPanel) {
      Tile tile;
      for (i64 d = 0; d < depth; ++d) {
        tile.add(
            queries + d * kPanel, [&](int i) { return splat(keys[i * depth + d]); }, InPlace{});
      }
      tile.each([&](int i, int v, Vec sum) { store(scores + i * kPanel + v * kLanes, sum); });
    }
  }

  // Adds the biases and turns scores into weights. Stores the inverses of the weights' sums.
  void weigh(i64 matrix, i64 panel, float* scores, float* inverses) const {
    const i64 size = keys_ * kPanel;
    Vec top[kVectors], sum[kVectors] = {};
    const auto each = [&](auto body) __attribute__((always_inline)) {
      for (i64 at = 0; at < size; at += kPanel) {
        VOXWARP_UNROLL
        for (int v = 0; v < kVectors; ++v) body(at + v * kLanes, v);
      }
    };
    for (Vec& each_top : top) each_top = splat(-__builtin_inff());
    if (biases_.empty()) each([&](i64 at, int v) { top[v] = vmax(load(scores + at), top[v]); });
    for (const Bias& bias : biases_) {
      const float* table = bias.tables + (bias.choices[matrix] * panels_ + panel) * size;
      for (Vec& each_top : top) each_top = splat(-__builtin_inff());
      each([&](i64 at, int v) {
        const Vec x = load(scores + at) + load(table + at);
        store(scores + at, x), top[v] = vmax(x, top[v]);
      });
    }
    each([&](i64 at, int v) {
      const Vec weight = power_of_two(load(scores + at) - top[v]);
      store(scores + at, weight), sum[v] += weight;
    });
    for (int v = 0; v < kVectors; ++v) store(inverses + v * kLanes, 1 / sum[v]);
  }

  // Stores a panel's results as (column, query).
  void mix(const float* values, const float* weights, const float* inverses, float* sums) const {
    const i64 pitch = round_up(width_, kRows), keys = keys_;
    for (i64 c = 0; c < width_; c += kRows, sums += kRows * kPanel) {
      Tile tile;
      const float* value = values + c;
      for (i64 k = 0; k < keys; ++k, value += pitch) {
        tile.add(weights + k * kPanel, [&](int i) { return splat(value[i]); }, InPlace{});
      }
      tile.each([&](int i, int v, Vec sum) {
        store(sums + i * kPanel + v * kLanes, sum * load(inverses + v * kLanes));
      });
    }
  }

  void run_panels(i64 matrix, i64 first, i64 last) const {
    const i64 padded_keys = round_up(keys_, kRows), pitch = round_up(width_, kRows);
    const auto [keys, values, queries, scores, inverses, sums] =
        scratch(padded_keys * depth_, keys_ * pitch, depth_ * kPanel, padded_keys * kPanel, kPanel,
                pitch * kPanel);
    key_.copy(matrix, keys_, depth_, keys, padded_keys, depth_);
    value_.copy(matrix, keys_, width_, values, keys_, pitch);
    for (i64 panel = first; panel < last; ++panel) {
      const i64 count = std::min<i64>(kPanel, queries_ - panel * kPanel);
      if (count < kPanel) std::fill_n(queries, depth_ * kPanel, 0.0f);
      for (i64 q = 0; q < count; ++q) {
        const float* from = query_.row(matrix, panel * kPanel + q);
        for (i64 d = 0; d < depth_; ++d)
          queries[d * kPanel + q] = from[d * query_.column_stride] * scale_;
      }
      score(keys, queries, scores);
      weigh(matrix, panel, scores, inverses);
      mix(values, scores, inverses, sums);
      for (i64 q = 0; q < count; ++q) {
        float* to = result_.row(matrix, panel * kPanel + q);
        for (i64 c = 0; c < width_; ++c) to[c * result_.column_stride] = sums[c * kPanel + q];
      }
    }
  }

  Matrices query_, key_, value_, result_;  // Keys are rows too.
  i64 queries_, keys_, depth_, width_, panels_;
  float scale_;  // With the factor that makes powers of two of the exponentials.
  std::vector<Bias> biases_;
};

const bool registered = register_kernel<Attention>("attention");

}  // namespace
}  // namespace voxwarp
