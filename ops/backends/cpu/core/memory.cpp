#include "core/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace voxwarp {
namespace {

bool is_mapped([[maybe_unused]] i64 count) {
#if defined(__SANITIZE_ADDRESS__)
  return false;
#else
  return count >= (1 << 18);
#endif
}

// Whole huge pages, which also makes Linux align the mapping to them.
i64 mapped_bytes(i64 count) { return round_up(count * 4, 2 << 20); }

}  // namespace

Floats::Floats(i64 count) : count_(count) {
  void* memory = nullptr;
  if (is_mapped(count)) {
    memory = mmap(nullptr, mapped_bytes(count), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                  -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
    madvise(memory, mapped_bytes(count), MADV_HUGEPAGE);
#endif
  } else {
    if (posix_memalign(&memory, 64, count * 4 + 4)) throw std::bad_alloc();
    std::memset(memory, 0, count * 4);
  }
  data_ = static_cast<float*>(memory);
}

Floats::~Floats() {
  if (is_mapped(count_)) {
    munmap(data_, mapped_bytes(count_));
  } else {
    std::free(data_);
  }
}

void divide_scratch(const i64* counts, float** parts, int n) {
  thread_local Floats memory;
  const auto extent = [](i64 count) { return spread(count + 2 * kLanes); };
  i64 total = 0;
  for (int i = 0; i < n; ++i) total += extent(counts[i]);
  if (total > memory.size()) memory = Floats(total);
  ASAN_POISON_MEMORY_REGION(memory.data(), memory.size() * 4);
  float* next = memory.data();
  for (int i = 0; i < n; ++i) {
    parts[i] = next;
    ASAN_UNPOISON_MEMORY_REGION(next, (counts[i] + kLanes) * 4);
    next += extent(counts[i]);
  }
}

}  // namespace voxwarp
