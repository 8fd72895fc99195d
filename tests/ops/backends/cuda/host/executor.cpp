// Runs launches that arrive on standard input, and sends back the arrays that they may write.
//
// Each array gets an allocation of its exact size and alignment, so AddressSanitizer sees a stray
// access even where the real array lies in the middle of an arena.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "shim.h"

Index threadIdx, blockIdx, gridDim;

void fail(const std::string& message) {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::_Exit(1);
}

std::map<std::string, std::function<Thread(const Arguments&)>>& kernels() {
  static std::map<std::string, std::function<Thread(const Arguments&)>> table;
  return table;
}

namespace {

// Threads that meet at barriers are fibers. ucontext only starts them: it costs a system call.
struct Fiber {
  void* resume[5];
  bool started, waiting;
};
Fiber scheduler, fibers[1024], *current = nullptr;
Thread thread;

#define UNCHECKED __attribute__((noipa, no_sanitize("address", "undefined")))

UNCHECKED void jump(Fiber& to) { __builtin_longjmp(to.resume, 1); }

UNCHECKED void switch_to(Fiber& from, Fiber& to) {
  if (!__builtin_setjmp(from.resume)) jump(to);
}

UNCHECKED void fiber_main() {
  for (Fiber& self = *current;; thread()) switch_to(self, scheduler);
}

UNCHECKED void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = 1 << 17;
  context.uc_stack.ss_sp = std::malloc(context.uc_stack.ss_size);
  makecontext(&context, fiber_main, 0);
  current = &fiber;
  if (!__builtin_setjmp(scheduler.resume)) setcontext(&context);
}

// Runs a thread up to its next barrier or its end, and says whether it is at a barrier.
bool advance(unsigned index) {
  Fiber& fiber = fibers[threadIdx.x = index];
  if (!std::exchange(fiber.started, true)) start(fiber);
  current = &fiber, fiber.waiting = false;
  switch_to(scheduler, fiber);
  current = nullptr;
  return fiber.waiting;
}

// The order of threads changes from block to block, so that a missing barrier gives wrong values.
void run_block(unsigned size, bool backwards) {
  const auto nth = [&](unsigned i) { return backwards ? size - 1 - i : i; };
  if (!advance(nth(0))) {
    for (unsigned i = 1; i < size; ++i) threadIdx.x = nth(i), thread();
    return;
  }
  for (bool waiting = true;; waiting = advance(nth(0))) {
    for (unsigned i = 1; i < size; ++i) {
      if (advance(nth(i)) != waiting) fail("only some threads of a block reached a barrier");
    }
    if (!waiting) return;
  }
}

void receive(void* to, std::size_t size) {
  if (std::fread(to, 1, size, stdin) != size) std::_Exit(0);
}

std::size_t number() {
  std::size_t value;
  receive(&value, sizeof value);
  return value;
}

std::string bytes() {
  std::string text(number(), 0);
  receive(text.data(), text.size());
  return text;
}

struct Array {
  char *allocation, *data;
  std::size_t size, written;
};

Array receive_array() {
  const std::size_t misalignment = number(), written = number(), size = number();
  void* allocation;
  if (posix_memalign(&allocation, 16, misalignment + size)) fail("out of memory");
  ASAN_POISON_MEMORY_REGION(allocation, misalignment);
  Array array{static_cast<char*>(allocation), nullptr, size, written};
  receive(array.data = array.allocation + misalignment, size);
  return array;
}

}  // namespace

void __syncthreads() {
  if (!current) fail("only some threads of a block reached a barrier");
  current->waiting = true;
  switch_to(*current, scheduler);
}

int main() {
  for (;;) {
    const std::string name = bytes();
    gridDim.x = number();
    const unsigned block = number();
    std::vector<Array> arrays(number());
    for (Array& array : arrays) array = receive_array();
    Arguments arguments(number());
    for (std::string& argument : arguments) {
      argument = bytes();
      if (argument.empty()) argument.assign(reinterpret_cast<char*>(&arrays.at(number()).data), 8);
    }
    thread = kernels().at(name)(arguments);
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(block, blockIdx.x % 2);
    for (const Array& array : arrays) {
      if (array.written) std::fwrite(array.data, 1, array.size, stdout);
      std::free(array.allocation);
    }
    std::fputc('.', stdout);
    std::fflush(stdout);
  }
}
