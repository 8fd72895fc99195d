cmake_minimum_required(VERSION 3.26...4.0)
project(voxwarp LANGUAGES CXX)

option(VOXWARP_SANITIZE "Build the kernels with AddressSanitizer" OFF)

# The kernels use vector extensions, and GCC misaligns the stack for AVX on Windows.
if(MSVC OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang"
   OR (WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"))
  message(FATAL_ERROR "voxwarp needs Clang, or GCC outside Windows. Unset CXX, and pip fetches one")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(Threads REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)
if(DEFINED ENV{VOXWARP_ZIG})
  # nanobind counts on it, but neither Python's stable ABI nor Zig's C++ library brings it in.
  add_compile_options("SHELL:-include cstdio")
endif()
if(APPLE AND DEFINED ENV{VOXWARP_ZIG})
  # Zig's linker can't make a bundle, or read the file in which nanobind names Python's symbols.
  set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)
  function(nanobind_link_options name)
    target_link_options(${name} PRIVATE "LINKER:-undefined,dynamic_lookup")
  endfunction()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ops/backends/cpu/*.cpp)

# Each instruction set gets a module of its own, so that the linker can never hand an inline
# function compiled for a wider one to a processor that lacks it. Python picks the module.
set(instruction_sets baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" VOXWARP_X86)  # the target, which need not be this machine
if(VOXWARP_X86)
  list(APPEND instruction_sets avx2 avx512)
  # GCC 9 parks values in MMX registers and doesn't free them, so NumPy's x87 code then gives NaNs.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-mno-mmx>)
endif()
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512)

foreach(isa IN LISTS instruction_sets)
  set(module _kernels_${isa})
  # Modules of one domain share their classes and the code that turns C++ exceptions into Python's.
  # Zig gives each module a C++ library of its own, which can't read another's exceptions.
  nanobind_add_module(${module} STABLE_ABI NOMINSIZE NOSTRIP NB_DOMAIN voxwarp_${isa} ${sources})
  target_include_directories(${module} PRIVATE ops/backends/cpu)
  target_link_libraries(${module} PRIVATE Threads::Threads)
  target_compile_definitions(${module} PRIVATE VOXWARP_MODULE=${module})
  target_compile_options(
    ${module} PRIVATE ${flags_${isa}} -ffp-contract=fast -fno-math-errno -fno-trapping-math -Wall)
  if(LINUX AND NOT DEFINED ENV{VOXWARP_ZIG})  # Only a faster build, and only tried there.
    target_precompile_headers(
      ${module} PRIVATE [["core/bindings.h"]] [["core/kernel.h"]] <algorithm> <cmath> <optional>)
  endif()
  if(VOXWARP_SANITIZE)
    target_compile_options(${module} PRIVATE -fsanitize=address -O1)
    target_link_options(${module} PRIVATE -fsanitize=address)
  endif()
  install(TARGETS ${module} LIBRARY DESTINATION voxwarp/ops/backends/cpu)
endforeach()
