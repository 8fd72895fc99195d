// The mesh engine's eyes and shading. `ops/arrays/faces.py` describes the arguments.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include <optional>

#include "raster/arrays.h"
#include "raster/plane.h"

namespace voxwarp::raster {
namespace {

// In eye widths.
constexpr float kLashes = 0.06f, kLowerSpan = 0.3f;

VOXWARP_INLINE Colour mix(Colour below, Colour above, float share) {
  return below + share * (above - below);
}

VOXWARP_INLINE float unit(float x) { return std::min(std::max(x, 0.0f), 1.0f); }

void draw_eye(Rgba patch, Packed<const float, -1, -1, 3> shape, std::array<float, 2> down,
              float soft, float span, float closing, float lower_part, float shadow, float shut,
              std::optional<Packed<const float, -1, -1, 5>> lid, std::array<float, 3> lash_colour,
              std::optional<Rgba> white, std::optional<Rgba> iris, std::array<float, 2> iris_way,
              float turned, Window<u8> out) {
  check_window(out, 4);
  check_same_size(out, patch, shape);
  if (lid) check_same_size(out, *lid);
  if (bool(white) != bool(iris)) throw std::invalid_argument("an iris needs its white");
  if (white) check_same_size(out, *white, *iris);
  const int height = out.shape(0), width = out.shape(1);
  const Sampler skin(patch.data(), height, width);
  const Sampler ball(iris.value_or(patch).data(), height, width);
  const Colour lash{lash_colour[0], lash_colour[1], lash_colour[2], 0};
  const float none[5] = {};
  for (int y = 0; y < height; ++y) {
    u8* to = out.data() + y * out.stride(0);
    const u8* own = &patch(y, 0, 0);
    const float *maps = &shape(y, 0, 0), *lids = lid ? &(*lid)(y, 0, 0) : nullptr;
    for (int x = 0; x < width; ++x, to += 4, own += 4, maps += 3) {
      const float* hidden = lids ? lids + 5 * x : none;
      const float gap = maps[1], inner = maps[2], sag = hidden[4] * shut;
      const float drop = gap * (closing - lower_part), under_upper = maps[0] - sag;
      const float above = drop - under_upper, below = under_upper - gap + gap * lower_part;
      if (!sag &&
          (above > kLashes + std::max(span + drop, 0.05f) + soft || below > kLowerSpan + soft)) {
        copy(to, own, 3);
        continue;
      }

      // The lashes keep their thickness; the skin beyond them stretches.
      const float unfolded = unit((above - kLashes) / std::max(span + drop, 0.05f));
      // Shut lids also swallow a rim of eyeball that the landmarks may have missed.
      const float rise = gap * lower_part + 0.04f * shut * ramp(gap, 0, 0.2f);
      const float way =
          (above > below ? drop * (unfolded - 1) : rise * unit(1 - below / kLowerSpan)) - sag;
      Colour colour = skin(fixed(x + down[0] * way), fixed(y + down[1] * way));
      if (lids && above > kLashes) {
        const float fresh =
            ramp(unfolded, 0, 0.12f) * ramp(unfolded, 1, 0.7f) * ramp(drop, 0.02f, 0.25f);
        colour = mix(colour, Colour{hidden[0], hidden[1], hidden[2], 0}, 0.85f * fresh);
      }

      const float opening = ramp(above, soft, -soft) - ramp(below, -soft, soft);
      if (opening > 0) {
        Colour inside = closing < 0 ? colour : read(own);
        if (white) {
          const Colour moved = ball(fixed(x - iris_way[0]), fixed(y - iris_way[1]));
          const float rim = ramp(under_upper - std::min(drop, 0.0f), -0.01f, 0.06f);
          inside = mix(inside, mix(read(&(*white)(y, x, 0)), moved, unit(moved[3] * (1 / 255.0f))),
                       turned * inner * rim);
        }
        colour = mix(colour, inside * (1 - shadow * ramp(above, -0.12f, 0)), opening);
      }

      // As the lid comes down, its lashes turn from above its edge to below it.
      if (lids && shut && above < 0.015f + soft) {
        const float cover = ramp(above, 0.015f + soft, 0) * 0.85f * shut * ramp(gap, 0, 0.12f) *
                            unit(1 + above / (hidden[3] * shut + soft));
        const Colour darker = mix(colour, lash, cover);
        colour = darker < colour ? darker : colour;
      }
      write(to, colour, 3);
    }
  }
}

void shade(Grey levels, Packed<const float, 256, 4> gains, Window<u8> out) {
  check_window(out, 4);
  if (!levels.size()) throw std::invalid_argument("the picture is empty");
  const int height = out.shape(0), width = out.shape(1), columns = levels.shape(1);
  std::vector<Between> places;
  for (int x = 0; x < width; ++x) places.emplace_back(x, width, columns);
  std::vector<float> lines[2] = {std::vector<float>(4 * width), std::vector<float>(4 * width)};
  int held[2] = {-1, -1};
  const auto stretched = [&](int row) {
    float* line = lines[row % 2].data();
    if (std::exchange(held[row % 2], row) == row) return line;
    const u8* from = &levels(row, 0);
    const float* table = gains.data();
    for (int x = 0; x < width; ++x) {
      Colour before, after;
      std::memcpy(&before, table + 4 * from[places[x].before], sizeof before);
      std::memcpy(&after, table + 4 * from[places[x].after], sizeof after);
      before = mix(before, after, places[x].share);
      std::memcpy(line + 4 * x, &before, sizeof before);
    }
    return line;
  };
  for (int y = 0; y < height; ++y) {
    const Between at(y, height, levels.shape(0));
    const float *upper = stretched(at.before), *lower = stretched(at.after), share = at.share;
    u8* __restrict to = out.data() + y * out.stride(0);
    for (int i = 0, end = 4 * width; i < end; ++i) {
      const float level = to[i] * (upper[i] + share * (lower[i] - upper[i])) + 0.5f;
      to[i] = int(std::min(std::max(0.0f, level), 255.0f));
    }
  }
}

const bool bound = on_import([](nb::module_& m) {
  using namespace nb::literals;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  m.def("draw_eye", draw_eye, "patch"_a, "shape"_a, "down"_a, "soft"_a, "span"_a, "closing"_a,
        "lower_part"_a, "shadow"_a, "shut"_a, "lid"_a.none(), "lash_colour"_a, "white"_a.none(),
        "iris"_a.none(), "iris_way"_a, "turned"_a, "out"_a.noconvert(), unlocked);
  m.def("shade", shade, "levels"_a, "gains"_a, "out"_a.noconvert(), unlocked);
});

}  // namespace
}  // namespace voxwarp::raster
