// Lets a file give Python plain functions on arrays, rather than a `Kernel` for plans.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace voxwarp {

namespace nb = nanobind;

// Use it as `const bool bound = on_import([](nb::module_& m) { m.def(...); });`
bool on_import(void (*define)(nb::module_&));

}  // namespace voxwarp
