#include "core/system.h"

#include <new>

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <pthread.h>
#include <sys/mman.h>
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace voxwarp::system {

#if defined(_WIN32)

void* map_pages(std::size_t bytes, std::size_t) {
  void* pages = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (pages == nullptr) throw std::bad_alloc();
  return pages;
}

void unmap_pages(void* pages, std::size_t) { VirtualFree(pages, 0, MEM_RELEASE); }
void after_fork(void (*)()) {}

#else

void* map_pages(std::size_t bytes, [[maybe_unused]] std::size_t huge_bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  madvise(pages, huge_bytes, MADV_HUGEPAGE);
#endif
  return pages;
}

void unmap_pages(void* pages, std::size_t bytes) { munmap(pages, bytes); }
void after_fork(void (*call)()) { pthread_atfork(nullptr, nullptr, call); }

#endif

#if defined(__x86_64__)

void relax() { __builtin_ia32_pause(); }

// This avoids `__builtin_cpu_supports`, which needs a run-time library that some toolchains lack.
std::vector<std::string> instruction_sets() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned basic = 0, extended = 0, saved_registers = 0, unused[3];
  __get_cpuid(1, unused, unused + 1, &basic, unused + 2);
  __get_cpuid_count(7, 0, unused, &extended, unused + 1, unused + 2);
  if (has(basic, bit_OSXSAVE)) asm volatile("xgetbv" : "=a"(saved_registers) : "c"(0) : "edx");

  // The operating system must also save the wide registers when it switches threads.
  constexpr unsigned kYmm = 0x06, kZmm = 0xe6;
  constexpr unsigned kAvx512 = bit_AVX512F | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ;
  if (!has(saved_registers, kYmm) || !has(basic, bit_FMA | bit_F16C) || !has(extended, bit_AVX2)) {
    return {"baseline"};
  }
  if (!has(saved_registers, kZmm) || !has(extended, kAvx512)) return {"avx2", "baseline"};
  return {"avx512", "avx2", "baseline"};
}

bool has_vnni() {
  unsigned features = 0, unused[3];
  __get_cpuid_count(7, 0, unused, unused + 1, &features, unused + 2);
  return features & bit_AVX512VNNI;
}

// Without VNNI a product of pairs takes two instructions, so it gains only where the addition has a
// port of its own, and where two ports multiply: from Zen 3 and from Skylake on.
double integer_speed(int lanes) {
  if (lanes == 16) return has_vnni() ? 2 : 1;
  if (lanes == 4) return 1.8;  // Floats take two instructions too.
  unsigned vendor = 0, model = 0, extended = 0, unused[3];
  __get_cpuid(0, unused, &vendor, unused + 1, unused + 2);
  __get_cpuid(1, &model, unused, unused + 1, unused + 2);
  __get_cpuid_count(7, 0, unused, &extended, unused + 1, unused + 2);
  if (vendor == signature_INTEL_ebx) return extended & bit_CLFLUSHOPT ? 1.4 : 1;
  constexpr unsigned kZen3 = 0x19;
  return (model >> 8 & 0xf) + (model >> 20 & 0xff) >= kZen3 ? 1.8 : 1;
}

#else

void relax() {
#if defined(__aarch64__)
  asm volatile("yield");
#endif
}

std::vector<std::string> instruction_sets() { return {"baseline"}; }
bool has_vnni() { return false; }

// NEON widens as many integers at a time as it multiplies floats.
double integer_speed(int) { return 0.9; }

#endif

}  // namespace voxwarp::system
