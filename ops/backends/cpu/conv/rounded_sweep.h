// Transforms the inputs of tiles and rounds the outputs to pairs, with a unit for each tile and
// output. It takes a few tiles at a time, so that their floats never leave the first cache.
#pragma once

#include "conv/rounding.h"

namespace voxwarp {

struct RoundedSweep {
  // Some of each tile's channels. Input i of tile t is at from + tile_at[t] + from_at[i].
  struct Part {
    const float* from;
    const int* tile_at;
    const i64* from_at;
    i64 channels;
    const float* balance;  // Or null. It has a factor for each channel, and a vector to spare.
    float* to;             // (output, chunk, tile, pair)
  };

  static constexpr i64 kMostTiles = 16;

  const Part *parts, *parts_end;
  i64 tiles, together;  // In all, and at a time.
  float* units;         // (output, tile)
  i64 to_stride, chunk_stride;
  float*
      scratch;  // For the outputs of `together` tiles, with each part's channels in whole vectors.
};

// Some tiles of a `RoundedSweep`, while they are floats.
template <class Code>
class Unrounded {
 public:
  Unrounded(const RoundedSweep& sweep, i64 first, i64 count)
      : sweep_(sweep), first_(first), count_(count) {}

  VOXWARP_INLINE void run() {
    std::fill_n(factors_[0], count_ * kPadded, 0.0f);
    float* floats = sweep_.scratch;
    for (const Part* part = sweep_.parts; part < sweep_.parts_end; ++part) {
      floats = part->balance ? transform<true>(*part, floats) : transform<false>(*part, floats);
    }
    find_factors();
    const float* from = sweep_.scratch;
    for (const Part* part = sweep_.parts; part < sweep_.parts_end; ++part)
      from = round(*part, from);
  }

 private:
  using Part = RoundedSweep::Part;
  static constexpr int kOut = Code::kOut, kPadded = round_up(kOut, kLanes);

  // Writes (tile, vector of channels, output) and returns its end. Adds the squares to `factors_`.
  template <bool Balanced>
  VOXWARP_INLINE float* transform(const Part part, float* to) {
    i64 from_at[Code::kIn];
    for (int i = 0; i < Code::kIn; ++i) from_at[i] = part.from_at[i];
    for (i64 tile = 0; tile < count_; ++tile) {
      const float* const first = part.from + part.tile_at[first_ + tile];
      Vec squares[kOut] = {};
      const auto turn = [&](i64 c, auto... lanes) __attribute__((always_inline)) {
        const float* from = opaque(first + c);
        const Vec balance = Balanced ? load(part.balance + c) : splat(1);
        Vec in[Code::kIn], out[kOut];
        VOXWARP_UNROLL
        for (int i = 0; i < Code::kIn; ++i) in[i] = load(from + from_at[i], lanes...) * balance;
        Code::apply(in, out);
        VOXWARP_UNROLL
        for (int j = 0; j < kOut; ++j)
          store(to + j * kLanes, out[j]), squares[j] += out[j] * out[j];
        to += kOut * kLanes;
      };
      i64 c = 0;
      for (; c + kLanes <= part.channels; c += kLanes) turn(c);
      if (c < part.channels) turn(c, part.channels - c);
      VOXWARP_UNROLL
      for (int j = 0; j < kOut; j += kLanes) {
        const Vec sums =
            j + kLanes <= kOut ? lane_sums(squares + j) : lane_sums<kOut % kLanes>(squares + j);
        store(factors_[tile] + j, load(factors_[tile] + j) + sums);
      }
    }
    return to;
  }

  VOXWARP_INLINE void find_factors() {
    float units[RoundedSweep::kMostTiles][kPadded];
    for (i64 tile = 0; tile < count_; ++tile) {
      for (int j = 0; j < kOut; j += kLanes) {
        const Vec found = quick_factors(load(factors_[tile] + j), kInputLength);
        store(factors_[tile] + j, found);
        if (any_zero(found)) find_careful_factors(tile, j);
        store(units[tile] + j, 1 / load(factors_[tile] + j));
      }
    }
    const i64 stride = sweep_.to_stride;
    for (i64 tile = 0; tile < count_; ++tile) {
      float* to = sweep_.units + first_ + tile;
      VOXWARP_UNROLL
      for (int j = 0; j < kOut; ++j, to = opaque(to + stride)) std::memcpy(to, &units[tile][j], 4);
    }
  }

  __attribute__((noinline)) void find_careful_factors(i64 tile, int first) {
    for (int j = first; j < std::min(first + kLanes, kOut); ++j) {
      if (factors_[tile][j] != 0) continue;
      double squares = 0;
      const float* floats = sweep_.scratch + j * kLanes;
      for (const Part* part = sweep_.parts; part < sweep_.parts_end; ++part) {
        const i64 length = round_up(part->channels, kLanes) * kOut;
        for (i64 at = tile * length; at < (tile + 1) * length; at += kOut * kLanes) {
          for (int i = 0; i < kLanes; ++i) squares += double(floats[at + i]) * floats[at + i];
        }
        floats += count_ * length;
      }
      factors_[tile][j] = careful_factor(squares, kInputLength);
    }
  }

  VOXWARP_INLINE const float* round(const Part part, const float* from) const {
    const i64 to_stride = sweep_.to_stride, chunk_stride = sweep_.chunk_stride;
    for (i64 tile = 0; tile < count_; ++tile) {
      float* const first = part.to + (first_ + tile) * kChunk;
      for (std::uint64_t c = 0, channels = part.channels; c < channels; c += 2 * kLanes) {
        // A last single vector is taken twice. The weights of its copy are 0, or it is never read.
        const float* second = c + kLanes < channels ? from + kOut * kLanes : from;
        float* to = first + c / 2 / kChunk * chunk_stride + c / 2 % kChunk;
        VOXWARP_UNROLL
        for (int j = 0; j < kOut; ++j, to = opaque(to + to_stride)) {
          const Vec factor = splat(factors_[tile][j]);
          store(to, to_pairs(load(from + j * kLanes), load(second + j * kLanes), factor));
        }
        from = second + kOut * kLanes;
      }
    }
    return from;
  }

  const RoundedSweep& sweep_;
  const i64 first_, count_;
  alignas(Vec) float factors_[RoundedSweep::kMostTiles][kPadded];
};

template <class Code>
void unrolled_rounded(const RoundedSweep& sweep) {
  for (i64 first = 0; first < sweep.tiles; first += sweep.together) {
    Unrounded<Code>(sweep, first, std::min(sweep.together, sweep.tiles - first)).run();
  }
}

}  // namespace voxwarp
