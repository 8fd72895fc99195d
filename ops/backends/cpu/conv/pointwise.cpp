#include "conv/pointwise.h"

#include <numeric>
#include <stdexcept>

#include "core/activations.h"

namespace voxwarp {
namespace {

using Parameters = Pointwise::Parameters;

enum class Kind { kNone, kLeaky, kPrelu, kClip, kElu, kSigmoid, kSilu, kHardSwish, kGelu, kTanh };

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
      return gelu(x);
    case Kind::kTanh:
      return vtanh(x);
  }
}

template <Kind K>
void map(const Parameters& parameters, const Pixels& pixels) {
  const Parameters p = parameters;
  const i64 count = pixels.count, width = pixels.width, whole = width / kLanes * kLanes;
  const i64 from_stride = pixels.from_stride, to_stride = pixels.to_stride;
  const float *from = pixels.from, *addend = pixels.addend;
  float* to = pixels.to;
  for (i64 i = 0; i < count; ++i, from += from_stride, to += to_stride) {
    const auto value = [&](i64 c, auto... lanes) __attribute__((always_inline)) {
      Vec x = load(from + c, lanes...);
      if (p.scale) x = x * load(p.scale + c) + load(p.shift + c);
      if (addend) x += load(addend + i * from_stride + c, lanes...);
      return activate<K>(x, p, c);
    };
    for (i64 c = 0; c < whole; c += kLanes) store(to + c, value(c));
    if (whole < width) store(to + whole, value(whole, width - whole), width - whole);
  }
}

auto map_for(const std::string& name) {
  if (name.empty()) return map<Kind::kNone>;
  if (name == "LeakyRelu") return map<Kind::kLeaky>;
  if (name == "PRelu") return map<Kind::kPrelu>;
  if (name == "Clip" || name == "Relu") return map<Kind::kClip>;
  if (name == "Elu") return map<Kind::kElu>;
  if (name == "Sigmoid") return map<Kind::kSigmoid>;
  if (name == "Silu") return map<Kind::kSilu>;
  if (name == "HardSwish") return map<Kind::kHardSwish>;
  if (name == "Gelu") return map<Kind::kGelu>;
  if (name == "Tanh") return map<Kind::kTanh>;
  throw std::invalid_argument("no activation is called " + name);
}

}  // namespace

Pointwise::Pointwise(const Arguments& a, i64 channels)
    : channels_(channels),
      repeats_(kLanes / std::gcd<i64>(channels, kLanes)),
      affine_(a.buffer("affine")),
      images_(affine_ ? a.integer("affine_images") : 0),
      alpha_(a.real("alpha")),
      beta_(a.real("beta")),
      is_linear_(a.text("activation").empty()),
      is_identity_(!affine_ && is_linear_),
      map_(map_for(a.text("activation"))) {
  repeats_ *= ceil_div(16 * kLanes, repeats_ * channels);
  is_short_ = map_ == map<Kind::kNone> || map_ == map<Kind::kLeaky> || map_ == map<Kind::kClip>;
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
  if (map_ == map<Kind::kLeaky>) ending.slope = alpha_;
  if (map_ == map<Kind::kClip>) ending.low = alpha_, ending.high = beta_;
  return ending;
}

std::optional<ShortBeginning> Pointwise::short_beginning(i64 n) const {
  if (is_identity_) return ShortBeginning{};
  const bool leaky = map_ == map<Kind::kLeaky> && alpha_ > 0 && alpha_ <= 1;
  const bool relu = map_ == map<Kind::kClip> && alpha_ == 0 && beta_ == __builtin_inff();
  if (!affine_ || !(leaky || relu || map_ == map<Kind::kNone>)) return std::nullopt;
  const float* scale = repeated_affine_.data() + (images_ > 1 ? n : 0) * 2 * pitch_;
  return ShortBeginning{scale, scale + pitch_, leaky || relu ? alpha_ : 1};
}

void Pointwise::prepare() {
  for (i64 row = 0; row < images_ * 2; ++row) {
    for (i64 i = 0; i < repeats_; ++i) {
      std::memcpy(&repeated_affine_[row * pitch_ + i * channels_],
                  affine_->data() + row * channels_, channels_ * sizeof(float));
    }
  }
}

void Pointwise::apply(i64 n, i64 channel, const Pixels& pixels) const {
  if (is_identity_ && pixels.from == pixels.to && pixels.from_stride == pixels.to_stride &&
      !pixels.addend)
    return;
  Parameters p{nullptr, nullptr, nullptr, alpha_, beta_};
  if (affine_) {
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
    map_(p, {pixels.from + done, rest, pixels.to + done, rest, 1, rest,
             pixels.addend ? pixels.addend + done : nullptr});
  }
}

}  // namespace voxwarp
