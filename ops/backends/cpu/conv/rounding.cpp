#include "conv/rounding.h"

#include <cmath>

namespace voxwarp {

float careful_factor(double squares, float length) {
  return std::isfinite(squares) ? length / std::sqrt(squares) : __builtin_nanf("");
}

Rounder::Rounder(i64 channels, std::vector<float> balance, float length)
    : channels_(channels), balance_(std::move(balance)), length_(length) {
  if (!balance_.empty()) balance_.resize(channels + 2 * kLanes);
}

// Of kLanes rows. Unless they are `Whole`, the last of `rows` stands in for those that are missing.
template <bool Balanced, bool Whole>
VOXWARP_INLINE Vec Rounder::squared_lengths(const float* from, i64 rows) const {
  Vec sums[kLanes] = {};
  const i64 channels = channels_;
  for (i64 c = 0; c < channels; c += kLanes) {
    const Vec balance = Balanced ? load(&balance_[c]) : splat(1);
    const auto add = [&](auto... lanes) __attribute__((always_inline)) {
      const float* row = from + c;
      VOXWARP_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const Vec x = Balanced ? load(row, lanes...) * balance : load(row, lanes...);
        sums[i] += x * x;
        row = opaque(row + (Whole || i + 1 < rows ? channels : 0));
      }
    };
    c + kLanes <= channels ? add() : add(channels - c);
  }
  return lane_sums(sums);
}

void Rounder::measure(const float* from, i64 rows, float* factors) const {
  const bool balanced = !balance_.empty();
  bool unusual = false;
  for (i64 done = 0; done < rows; done += kLanes) {
    // A last, short group overlaps the one before it.
    const i64 first = std::max<i64>(std::min(done, rows - kLanes), 0);
    const float* group = from + first * channels_;
    const Vec squares = rows < kLanes ? (balanced ? squared_lengths<true, false>(group, rows)
                                                  : squared_lengths<false, false>(group, rows))
                        : balanced    ? squared_lengths<true, true>(group, rows)
                                      : squared_lengths<false, true>(group, rows);
    const Vec found = quick_factors(squares, length_);
    store(factors + first, found), unusual |= any_zero(found);
  }
  for (i64 row = unusual ? 0 : rows; row < rows; ++row) {
    if (factors[row] != 0) continue;
    double squares = 0;
    for (i64 c = 0; c < channels_; ++c) {
      squares += std::pow(double(from[row * channels_ + c]) * (balanced ? balance_[c] : 1), 2);
    }
    factors[row] = careful_factor(squares, length_);
  }
}

template <bool Balanced>
VOXWARP_INLINE void Rounder::round(const float* from, i64 rows, const float* factors, float* to,
                                   i64 to_stride) const {
  const i64 channels = channels_;
  const float* const balance = balance_.data();
  for (i64 row = 0; row < rows; ++row, from += channels, to += to_stride) {
    const Vec factor = splat(factors[row]);
    const auto get = [&](i64 c, auto... lanes) __attribute__((always_inline)) {
      return Balanced ? load(from + c, lanes...) * load(balance + c) : load(from + c, lanes...);
    };
    const auto rest = [&](i64 c) { return get(c, std::clamp<i64>(channels - c, 0, kLanes)); };
    i64 c = 0;
    for (; c + 2 * kLanes <= channels; c += 2 * kLanes) {
      store(to + (c >> 1), to_pairs(get(c), get(c + kLanes), factor));
    }
    if (c < channels) store(to + (c >> 1), to_pairs(rest(c), rest(c + kLanes), factor));
  }
}

void Rounder::round(const float* from, i64 rows, const float* factors, float* to,
                    i64 to_stride) const {
  balance_.empty() ? round<false>(from, rows, factors, to, to_stride)
                   : round<true>(from, rows, factors, to, to_stride);
}

}  // namespace voxwarp
