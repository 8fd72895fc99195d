# A toolchain of the Clang, linker and C++ library inside Zig. backend.py sets the variables.
set(CMAKE_CXX_COMPILER "$ENV{VOXWARP_ZIG}" c++ -target "$ENV{VOXWARP_ZIG_TARGET}")
set(CMAKE_CXX_FLAGS_INIT "-g0")
set(CMAKE_RC_COMPILER "$ENV{VOXWARP_ZIG}")  # never run, but CMake wants one on Windows
set(CMAKE_AR "$ENV{VOXWARP_ZIG}" CACHE FILEPATH "")
set(CMAKE_STRIP "" CACHE FILEPATH "")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(CMAKE_USER_MAKE_RULES_OVERRIDE "${CMAKE_CURRENT_LIST_DIR}/zig-rules.cmake")
