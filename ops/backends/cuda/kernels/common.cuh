// What every kernel shares. It needs no header of the CUDA toolkit.
//
// sources.py reads the kernels' parameters and the plain structs from these files, so keep them
// simple: `type name` with the types that it lists.
#pragma once

#define KERNEL __global__ void __launch_bounds__(kBlock, 3)
#define DEVICE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int kBlock = 256;

struct half {
  u16 bits;
};

struct alignas(16) u128 {
  u64 low, high;
};

struct Triple {
  int z, y, x;
};

// Division by multiplication (Granlund and Montgomery): a GPU has no integer divider.
struct Divisor {
  i64 value;
  u64 magic;
  u32 small_magic, shift;
};

// Divides n in place and returns the remainder.
DEVICE i64 peel(i64& n, const Divisor& d) {
  const u64 sum = n >> 31 ? __umul64hi(n, d.magic) + n : __umulhi(u32(n), d.small_magic) + u32(n);
  const i64 quotient = sum >> d.shift, remainder = n - quotient * d.value;
  n = quotient;
  return remainder;
}

// The grid is capped, so each thread takes as many items as it must.
#define FOR_EACH(i, count) \
  for (i64 i = i64(blockIdx.x) * kBlock + threadIdx.x; i < (count); i += i64(gridDim.x) * kBlock)

DEVICE float widen(float v) { return v; }
DEVICE void narrow(float v, float& to) { to = v; }

#ifdef __CUDACC__
DEVICE float widen(half v) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(v.bits));
  return wide;
}
DEVICE void narrow(float v, half& to) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(v)); }
#else
DEVICE float widen(half v) { return half_to_float(v.bits); }
DEVICE void narrow(float v, half& to) { to.bits = float_to_half(v); }
#endif

// Neighbouring elements that move in one instruction.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack {
  T at[Width];
};

template <int Width, class T>
DEVICE Pack<T, Width> read(const T* from) {
  return *reinterpret_cast<const Pack<T, Width>*>(from);
}

template <int Width, class T>
DEVICE void write(T* to, const Pack<T, Width>& values) {
  *reinterpret_cast<Pack<T, Width>*>(to) = values;
}

template <int Width, class T>
DEVICE Pack<float, Width> load(const T* from) {
  const Pack<T, Width> stored = read<Width>(from);
  Pack<float, Width> wide;
#pragma unroll
  for (int k = 0; k < Width; ++k) wide.at[k] = widen(stored.at[k]);
  return wide;
}

template <int Width, class T>
DEVICE void store(T* to, const Pack<float, Width>& wide) {
  Pack<T, Width> stored;
#pragma unroll
  for (int k = 0; k < Width; ++k) narrow(wide.at[k], stored.at[k]);
  write(to, stored);
}
