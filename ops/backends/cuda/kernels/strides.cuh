// Views of (channel, z, y, x) arrays.
#pragma once

#include "common.cuh"

// In elements. They may be negative, which mirrors an axis.
struct Strides {
  i64 first, channel, z, y, x;
};

DEVICE i64 offset(const Strides& s, i64 z, i64 y, i64 x) {
  return s.first + z * s.z + y * s.y + x * s.x;
}
