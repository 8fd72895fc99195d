#include "conv/pointwise.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

#include "core/activations.h"

namespace voxwarp {
namespace {

using Parameters = Pointwise::Parameters;
using Kind = Pointwise::Kind;

constexpr int kTogether = 4;  // Vectors that go through GELU at once.

template <Kind K>
VOXWARP_INLINE Vec activate(Vec x, const Parameters& p, i64 c) {
  switch (K) {
    case Kind::kNone:
      return x;
    case Kind::kLeaky:
      return x < 0 ? x * p.alpha : x;
    case Kind::kPrelu:
      return x < 0 ? x * load(p.slope + c) : x;
    case Kind::kClip:
      return vmin(splat(p.beta), vmax(splat(p.alpha), x));
    case Kind::kElu:
      return x < 0 ? p.alpha * vexpm1(x) : x;
    case Kind::kSigmoid:
      return sigmoid(x);
    case Kind::kSilu:
      return x * sigmoid(x);
    case Kind::kHardSwish:
      return x * vmin(splat(1), vmax(Vec{}, x * (1.0f / 6) + 0.5f));
    case Kind::kGelu:
      return gelu(x, p.tail);
    case Kind::kRoughGelu:
      return gelu<true>(x, p.tail);
    case Kind::kTanh:
      return vtanh(x);
  }
}

template <Kind K, class Item>
void map(const Parameters& parameters, const Pixels& pixels) {
  Parameters p = parameters;
  float tail[6];  // A copy of its own can stay in registers.
  std::copy_n(p.tail, 6, tail), p.tail = tail;
  const i64 count = pixels.count, width = pixels.width, whole = width / kLanes * kLanes;
  const i64 from_stride = pixels.from_stride, to_stride = pixels.to_stride;
  const Item* from = static_cast<const Item*>(pixels.from);
  const float* addend = pixels.addend;
  float* to = pixels.to;
  for (i64 i = 0; i < count; ++i, from += from_stride, to += to_stride) {
    const auto input = [&](i64 c, auto... lanes) __attribute__((always_inline)) {
      Vec x = load(from + c, lanes...);
      if (p.scale) x = x * load(p.scale + c) + load(p.shift + c);
      if (addend) x += load(addend + i * from_stride + c, lanes...);
      return x;
    };
    const auto value = [&](i64 c, auto... lanes) __attribute__((always_inline)) {
      return activate<K>(input(c, lanes...), p, c);
    };
    i64 c = 0;
    if constexpr (K == Kind::kGelu || K == Kind::kRoughGelu) {
      for (; c + kTogether * kLanes <= whole; c += kTogether * kLanes) {
        Vec x[kTogether];
        VOXWARP_UNROLL
        for (int v = 0; v < kTogether; ++v) x[v] = input(c + v * kLanes);
        gelu<K == Kind::kRoughGelu>(x, p.tail);
        VOXWARP_UNROLL
        for (int v = 0; v < kTogether; ++v) store(to + c + v * kLanes, x[v]);
      }
    }
    for (; c < whole; c += kLanes) store(to + c, value(c));
    if (whole < width) store(to + whole, value(whole, width - whole), width - whole);
  }
}

// A tensor of halves is `rough`, so what is done as it is read or written need not be exact.
Kind kind_of(const std::string& name, bool rough) {
  if (name == "Gelu" || name == "TanhGelu") return rough ? Kind::kRoughGelu : Kind::kGelu;
  static const std::map<std::string, Kind> kinds{
      {"", Kind::kNone},           {"LeakyRelu", Kind::kLeaky}, {"PRelu", Kind::kPrelu},
      {"Clip", Kind::kClip},       {"Relu", Kind::kClip},       {"Elu", Kind::kElu},
      {"Sigmoid", Kind::kSigmoid}, {"Silu", Kind::kSilu},       {"HardSwish", Kind::kHardSwish},
      {"Tanh", Kind::kTanh}};
  if (!kinds.count(name)) throw std::invalid_argument("no activation is called " + name);
  return kinds.at(name);
}

const float* tail_of(const std::string& name, bool rough) {
  if (name == "TanhGelu") return rough ? kRoughTanhTail : kTanhTail;
  return rough ? kRoughErfTail : kErfTail;
}

template <int... K>
auto map_for(Kind kind, bool reads_halves, std::integer_sequence<int, K...>) {
  static constexpr std::array floats{map<Kind(K), float>...}, halves{map<Kind(K), Half>...};
  return (reads_halves ? halves : floats)[static_cast<int>(kind)];
}
using Kinds = std::make_integer_sequence<int, static_cast<int>(Kind::kTanh) + 1>;

}  // namespace

Pointwise::Pointwise(const Arguments& a, i64 channels, bool reads_halves)
    : channels_(channels),
      repeats_(kLanes / std::gcd<i64>(channels, kLanes)),
      affine_(a.buffer("affine")),
      images_(affine_ ? a.integer("affine_images") : reads_halves),
      alpha_(a.real("alpha")),
      beta_(a.real("beta")),
      limit_(a.has("limit") ? a.real("limit") : __builtin_inff()),
      kind_(kind_of(a.text("activation"), a.has("range"))),
      tail_(tail_of(a.text("activation"), a.has("range"))),
      reads_halves_(reads_halves),
      map_(map_for(kind_, reads_halves, Kinds{})) {
  repeats_ *= ceil_div(16 * kLanes, repeats_ * channels);
  pitch_ = repeats_ * channels + kLanes;
  repeated_affine_.resize(images_ * 2 * pitch_);
  if (a.text("activation") == "Relu") alpha_ = 0, beta_ = __builtin_inff();
  if (a.has("slopes")) {
    const std::vector<float> slopes = a.reals("slopes");
    for (i64 i = 0; i < pitch_; ++i) repeated_slope_.push_back(slopes.at(i % channels));
  }
}

ShortEnding Pointwise::short_ending(i64 channel) const {
  ShortEnding ending;
  if (affine_) ending.bias = affine_->data() + channels_ + channel;
  if (kind_ == Kind::kLeaky) ending.slope = alpha_;
  if (kind_ == Kind::kClip) ending.low = alpha_, ending.high = beta_;
  return ending;
}

std::optional<ShortBeginning> Pointwise::short_beginning(i64 n) const {
  if (is_identity()) return ShortBeginning{};
  const bool leaky = kind_ == Kind::kLeaky && alpha_ > 0 && alpha_ <= 1;
  const bool relu = kind_ == Kind::kClip && alpha_ == 0 && beta_ == __builtin_inff();
  if (images_ == 0 || !(leaky || relu || is_linear())) return std::nullopt;
  const float* scale = repeated_affine_.data() + (images_ > 1 ? n : 0) * 2 * pitch_;
  return ShortBeginning{scale, scale + pitch_, leaky || relu ? alpha_ : 1, reads_halves_};
}

void Pointwise::prepare(float unit) {
  for (i64 row = 0; row < images_ * 2; ++row) {
    float* to = &repeated_affine_[row * pitch_];
    const bool scales = row % 2 == 0;
    for (i64 c = 0; c < channels_; ++c) {
      to[c] = (affine_ ? affine_->data()[row * channels_ + c] : scales) * (scales ? unit : 1);
    }
    for (i64 i = 1; i < repeats_; ++i) std::copy_n(to, channels_, to + i * channels_);
  }
}

double Pointwise::bound(double input) const {
  // On Arm, GCC 12 crashes on a loop of std::fmax. With the largest so far first, std::max too
  // passes over a NaN.
  double size = affine_ ? 0 : input;
  for (i64 n = 0; affine_ && n < images_; ++n) {
    const float *scale = affine_->data() + n * 2 * channels_, *shift = scale + channels_;
    for (i64 c = 0; c < channels_; ++c) {
      size = std::max(size, std::abs(scale[c]) * input + std::abs(shift[c]));
    }
  }
  size = std::fmin(size, limit_);
  if (kind_ == Kind::kSigmoid) return 1;
  if (kind_ == Kind::kTanh) return std::fmin(size, 1);
  if (kind_ == Kind::kClip) {
    const auto clipped = [&](double x) { return std::abs(std::fmin(std::fmax(x, alpha_), beta_)); };
    return std::fmax(clipped(size), clipped(-size));
  }
  float slope = std::fmax(std::abs(alpha_), 1);  // No other activation is steeper on average.
  for (float each : repeated_slope_) slope = std::max(slope, std::abs(each));
  return size * slope;
}

void Pointwise::apply(i64 n, i64 channel, const Pixels& pixels) const {
  if (is_identity() && pixels.from == pixels.to && pixels.from_stride == pixels.to_stride &&
      !pixels.addend)
    return;
  Parameters p{nullptr, nullptr, nullptr, alpha_, beta_, tail_};
  if (images_) {
    p.scale = repeated_affine_.data() + (images_ > 1 ? n : 0) * 2 * pitch_ + channel;
    p.shift = p.scale + pitch_;
  }
  if (!repeated_slope_.empty()) p.slope = repeated_slope_.data() + channel;
  if (pixels.width != channels_ || pixels.from_stride != channels_ ||
      pixels.to_stride != channels_) {
    return map_(p, pixels);
  }
  const i64 width = repeats_ * channels_, count = pixels.count / repeats_, done = count * width;
  if (count) map_(p, {pixels.from, width, pixels.to, width, count, width, pixels.addend});
  if (const i64 rest = pixels.count * channels_ - done) {
    const char* from = static_cast<const char*>(pixels.from) + done * (reads_halves_ ? 2 : 4);
    map_(p, {from, rest, pixels.to + done, rest, 1, rest,
             pixels.addend ? pixels.addend + done : nullptr});
  }
}

}  // namespace voxwarp
