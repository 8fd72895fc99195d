// The threads that all kernels share.
#pragma once

#include <cstdint>
#include <type_traits>

namespace voxwarp {

// Returns how many threads, the caller included, work on loops started from this thread.
int thread_count();
void set_default_thread_count(int threads);

// A burst spans several kernels that run back to back. It sets `thread_count()` (0 keeps the
// default) and lets idle workers wait awake for a moment. Outside it they sleep at once, so that
// they never take a core from ONNX Runtime or the application.
class Burst {
 public:
  explicit Burst(int threads);
  ~Burst();
  Burst(const Burst&) = delete;

 private:
  int outer_threads_;
};

// Returns how long this thread has been in loops of several tasks. The rest of its time is serial.
double shared_seconds();

void run_tasks(std::int64_t count, void (*call)(void* body, std::int64_t task), void* body);

// Calls body(0) ... body(count - 1), in any order and on any thread, and waits for them. Several
// threads may call it at once. The first exception that a task throws is rethrown.
template <class Body>
void parallel_for(std::int64_t count, Body&& body) {
  using Type = std::remove_reference_t<Body>;
  run_tasks(
      count, [](void* f, std::int64_t task) { (*static_cast<Type*>(f))(task); },
      const_cast<std::remove_const_t<Type>*>(&body));
}

// Calls body(begin, end) for ranges of `grain` items that cover [0, count).
template <class Body>
void parallel_ranges(std::int64_t count, std::int64_t grain, Body&& body) {
  if (grain < 1) grain = 1;
  parallel_for((count + grain - 1) / grain, [&](std::int64_t task) {
    const std::int64_t begin = task * grain;
    body(begin, begin + grain < count ? begin + grain : count);
  });
}

}  // namespace voxwarp
