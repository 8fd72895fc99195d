// The kinds of arrays that the raster kernels take.
#pragma once

#include <stdexcept>

#include "core/bindings.h"
#include "raster/sampler.h"

namespace voxwarp::raster {

template <class T, int... Shape>
using Packed = nb::ndarray<T, nb::shape<Shape...>, nb::c_contig, nb::device::cpu>;
using Rgba = Packed<const u8, -1, -1, 4>;
using Grey = Packed<const u8, -1, -1>;
using Field = Packed<const float, -1, -1>;
using Points = Packed<const double, -1, 2>;
using Affine = Packed<const double, 2, 3>;
// A part of a larger picture: its rows may lie apart.
template <class T>
using Window = nb::ndarray<T, nb::ndim<3>, nb::device::cpu>;

template <class First, class... Others>
void check_same_size(const First& first, const Others&... others) {
  if (((others.shape(0) != first.shape(0) || others.shape(1) != first.shape(1)) || ...)) {
    throw std::invalid_argument("the pictures differ in size");
  }
}

template <class T>
void check_window(const Window<T>& window, i64 fewest_channels) {
  const i64 channels = window.shape(2);
  if (channels < fewest_channels || channels > 4 || window.stride(2) != 1 ||
      (window.shape(1) > 1 && window.stride(1) != channels)) {
    throw std::invalid_argument("a picture has other channels, or they are not side by side");
  }
}

}  // namespace voxwarp::raster
