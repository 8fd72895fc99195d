#include "core/memory.h"

#include <algorithm>
#include <new>

#include "core/system.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace voxwarp {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr i64 kHugeBytes = 2 << 20, kMappedFloats = kHugeBytes / 8;

bool is_mapped([[maybe_unused]] i64 count) {
#if defined(__SANITIZE_ADDRESS__)
  return false;
#else
  return count >= kMappedFloats;
#endif
}

// Rounds up to whole huge pages, which also makes Linux align the mapping to them.
i64 mapped_bytes(i64 count) { return round_up(count * 4, kHugeBytes); }

// A last huge page that would be less than half full is left to small ones.
i64 huge_bytes(i64 count) { return (count * 4 + kHugeBytes / 2) / kHugeBytes * kHugeBytes; }

}  // namespace

Floats::Floats(i64 count) : count_(count) {
  if (is_mapped(count)) {
    data_ = static_cast<float*>(system::map_pages(mapped_bytes(count), huge_bytes(count)));
  } else {
    data_ = static_cast<float*>(::operator new(count * 4 + 4, kCacheLine));
    std::memset(data_, 0, count * 4);
  }
}

Floats::~Floats() {
  if (is_mapped(count_)) {
    system::unmap_pages(data_, mapped_bytes(count_));
  } else {
    ::operator delete(data_, kCacheLine);
  }
}

void divide_scratch(const i64* counts, float** parts, int n) {
  thread_local Floats memory;
  const auto extent = [](i64 count) { return spread(count + 2 * kLanes); };
  i64 total = 0;
  for (int i = 0; i < n; ++i) total += extent(counts[i]);
  [[maybe_unused]] thread_local i64 in_use = 0;  // What lies past it is poisoned already.
  if (total > memory.size()) {
    memory = Floats(std::max(total, kMappedFloats));
    in_use = memory.size();
  }
  ASAN_POISON_MEMORY_REGION(memory.data(), in_use * 4);
  in_use = total;
  float* next = memory.data();
  for (int i = 0; i < n; ++i) {
    parts[i] = next;
    ASAN_UNPOISON_MEMORY_REGION(next, (counts[i] + kLanes) * 4);
    next += extent(counts[i]);
  }
}

}  // namespace voxwarp
