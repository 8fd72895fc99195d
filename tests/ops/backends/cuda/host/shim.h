// Just enough CUDA to run the kernels' own sources on the host.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one after another.

struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx, gridDim;

void __syncthreads();

using std::max;
using std::min;

inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline float __fdividef(float a, float b) { return a / b; }

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float v) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(v));
}

// A kernel's arguments, each as the bytes that the launcher sent.
using Arguments = std::vector<std::string>;
using Thread = std::function<void()>;

[[noreturn]] void fail(const std::string& message);
std::map<std::string, std::function<Thread(const Arguments&)>>& kernels();

template <class T>
T unpack(const std::string& bytes) {
  if (bytes.size() != sizeof(T)) fail("an argument has the wrong size");
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

template <class... Parameters>
bool add_kernel(const char* name, void (*kernel)(Parameters...)) {
  kernels()[name] = [kernel](const Arguments& arguments) -> Thread {
    if (arguments.size() != sizeof...(Parameters)) fail("the number of arguments is wrong");
    auto next = arguments.begin();
    const std::tuple<Parameters...> values{unpack<Parameters>(*next++)...};
    return [kernel, values] { std::apply(kernel, values); };
  };
  return true;
}
