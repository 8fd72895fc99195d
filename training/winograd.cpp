// A padded 3x3x3 convolution and its gradients by Winograd's F(4, 3), for training on a CPU.
// Volumes are channels-last, their sides multiples of 4 and their channels multiples of 16.
// A tile is 4x4x4 outputs. It reads 6x6x6 inputs, and has as many frequencies.
#include <algorithm>
#include <cstring>
#include <vector>

namespace {

typedef float Vec __attribute__((vector_size(32), aligned(4)));
constexpr int kLanes = 8, kFrequencies = 216;
constexpr int kBlock = 48;  // tiles that are worked on at a time, so that they stay in the cache

// From a tile's inputs to its frequencies, and from its frequencies (rows) to its outputs.
constexpr float kInput[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
constexpr float kOutput[6][4] = {{1, 0, 0, 0}, {1, 1, 1, 1},   {1, -1, 1, -1},
                                 {1, 2, 4, 8}, {1, -2, 4, -8}, {0, 0, 0, 1}};

struct Shape {
  long batch, x, y, z, inputs, outputs;
  long tiles() const { return batch * x * y * z / 64; }
};

// Multiplies one line of a tile by the matrix for tiles of `Side`, or by its transpose.
template <int Side, bool Back>
inline void transform(const Vec* from, long from_step, Vec* to, long to_step) {
  Vec line[6];
  for (int i = 0; i < (Back ? 6 : Side); ++i) line[i] = from[i * from_step];
#pragma GCC unroll 6
  for (int o = 0; o < (Back ? Side : 6); ++o) {
    Vec sum = -Vec{};
#pragma GCC unroll 6
    for (int i = 0; i < (Back ? 6 : Side); ++i) {
      const int row = Back ? i : o, column = Back ? o : i;
      const float weight = Side == 6 ? kInput[row][column] : kOutput[row][column % 4];
      if (weight != 0) sum += weight * line[i];
    }
    to[o * to_step] = sum;
  }
}

// The frequencies of a block of tiles: for each frequency, a matrix of tiles by channels.
struct Spectrum {
  long channels, step;  // The step is padded, so that frequencies don't share cache sets.
  std::vector<float>& values;
  Spectrum(long channels, std::vector<float>& storage)
      : channels(channels), step(kBlock * channels + 16), values(storage) {
    values.resize(std::max<size_t>(values.size(), kFrequencies * step));
  }
  float* at(int frequency) { return values.data() + frequency * step; }
};

// Fills the spectrum from `count` tiles of the volume or, going `Back`, adds it to them.
template <int Side, bool Back>
void exchange(const Shape& s, float* volume, Spectrum& spectrum, long first, long count) {
  constexpr int halo = (Side - 4) / 2;
  const long groups = spectrum.channels / kLanes, step = spectrum.step / kLanes;
  for (long t = 0; t < count; ++t) {
    const long tile = first + t, z = tile % (s.z / 4) * 4 - halo;
    const long y = tile / (s.z / 4) % (s.y / 4) * 4 - halo, plane = tile / (s.z * s.y / 16);
    const long x = plane % (s.x / 4) * 4 - halo, item = plane / (s.x / 4);
    for (long group = 0; group < groups; ++group) {
      Vec cube[6][6][6];
      Vec* frequencies = reinterpret_cast<Vec*>(spectrum.at(0)) + t * groups + group;
      auto each_voxel = [&](auto visit) {
        for (long i = std::max(0L, -x); i < std::min<long>(Side, s.x - x); ++i)
          for (long j = std::max(0L, -y); j < std::min<long>(Side, s.y - y); ++j) {
            const long row = ((item * s.x + x + i) * s.y + y + j) * s.z + z;
            for (long k = std::max(0L, -z); k < std::min<long>(Side, s.z - z); ++k)
              visit(reinterpret_cast<Vec*>(volume)[(row + k) * groups + group], cube[i][j][k]);
          }
      };
      auto along_x = [&] {
        for (int n = 0; n < 36; ++n) {
          Vec *near = &cube[0][n / 6][n % 6], *far = frequencies + n * step;
          Back ? transform<Side, Back>(far, 36 * step, near, 36)
               : transform<Side, Back>(near, 36, far, 36 * step);
        }
      };
      auto along_y = [&] {
        for (int i = 0; i < Side; ++i)
          for (int k = 0; k < 6; ++k) transform<Side, Back>(&cube[i][0][k], 6, &cube[i][0][k], 6);
      };
      auto along_z = [&] {
        for (int i = 0; i < Side; ++i)
          for (int j = 0; j < Side; ++j) transform<Side, Back>(cube[i][j], 1, cube[i][j], 1);
      };
      if (Back) {
        along_x(), along_y(), along_z();
        each_voxel([](Vec& voxel, Vec& value) { voxel += value; });
      } else {
        if (std::min({x, y, z}) < 0 || x + Side > s.x || y + Side > s.y || z + Side > s.z)
          std::memset(cube, 0, sizeof cube);
        each_voxel([](Vec& voxel, Vec& value) { value = voxel; });
        along_z(), along_y(), along_x();
      }
    }
  }
}

// c (m by n) gets, or with `Add` gains, a (m by k, with these steps) times b (k by n).
template <int Rows, bool Add>
void multiply(const float* a, long row_step, long k_step, const float* b, float* c, long m, long n,
              long k) {
  for (long column = 0; column < n; column += 2 * kLanes)
    for (long row = 0; row < m; row += Rows) {
      Vec sums[Rows][2] = {};
      for (long i = 0; i < k; ++i) {
        const Vec* right = reinterpret_cast<const Vec*>(b + i * n + column);
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) {
          const float left = a[(row + r) * row_step + i * k_step];
          sums[r][0] += left * right[0], sums[r][1] += left * right[1];
        }
      }
#pragma GCC unroll 12
      for (int i = 0; i < 2 * Rows; ++i) {
        Vec& out = reinterpret_cast<Vec*>(c + (row + i / 2) * n + column)[i % 2];
        out = Add ? out + sums[i / 2][i % 2] : sums[i / 2][i % 2];
      }
    }
}

thread_local std::vector<float> storage[2];

}  // namespace

// Adds the convolution of x to y. The weights are (frequencies, inputs, outputs).
extern "C" void forward(const Shape* s, float* x, const float* weights, float* y) {
  Spectrum in(s->inputs, storage[0]), out(s->outputs, storage[1]);
  for (long first = 0; first < s->tiles(); first += kBlock) {
    const long count = std::min<long>(kBlock, s->tiles() - first);
    exchange<6, false>(*s, x, in, first, count);
    for (int f = 0; f < kFrequencies; ++f)
      multiply<6, false>(in.at(f), s->inputs, 1, weights + f * s->inputs * s->outputs, out.at(f),
                         count, s->outputs, s->inputs);
    exchange<4, true>(*s, y, out, first, count);
  }
}

// Adds to the gradients of the weights and, unless it is null, of x. Here the weights and their
// gradients are (frequencies, outputs, inputs).
extern "C" void backward(const Shape* s, float* x, const float* weights, float* y_gradient,
                         float* weight_gradient, float* x_gradient) {
  Spectrum in(s->inputs, storage[0]), out(s->outputs, storage[1]);
  for (long first = 0; first < s->tiles(); first += kBlock) {
    const long count = std::min<long>(kBlock, s->tiles() - first);
    exchange<6, false>(*s, x, in, first, count);
    exchange<4, false>(*s, y_gradient, out, first, count);
    for (int f = 0; f < kFrequencies; ++f) {
      const long matrix = f * s->inputs * s->outputs;
      multiply<4, true>(out.at(f), 1, s->outputs, in.at(f), weight_gradient + matrix, s->outputs,
                        s->inputs, count);
      if (x_gradient)
        multiply<6, false>(out.at(f), s->outputs, 1, weights + matrix, in.at(f), count, s->inputs,
                           s->outputs);
    }
    if (x_gradient) exchange<6, true>(*s, x_gradient, in, first, count);
  }
}
