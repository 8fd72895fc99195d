// A kernel is set up once, from arguments that Python has checked, and run many times.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "core/simd.h"

namespace voxwarp {

// A buffer says where a tensor lies. Python may point it elsewhere between runs.
struct Buffer {
  std::uintptr_t address = 0;

  template <class T = float>
  T* data() const {
    return reinterpret_cast<T*>(address);
  }
};
using BufferRef = std::shared_ptr<Buffer>;

// A triple is depth, height and width. A 2D tensor has depth 1.
using Triple = std::array<i64, 3>;
constexpr i64 volume(const Triple& t) { return t[0] * t[1] * t[2]; }

// This shows a Python dictionary without nanobind's headers. It is valid while a kernel is made.
class Arguments {
 public:
  explicit Arguments(void* dictionary) : dictionary_(dictionary) {}

  bool has(const char* name) const;  // Present and not None.
  i64 integer(const char* name) const;
  float real(const char* name) const;
  std::string text(const char* name) const;
  Triple triple(const char* name) const;
  BufferRef buffer(const char* name) const;  // Null unless `has(name)`.
  Arguments child(const char* name) const;
  std::vector<Arguments> children(const char* name) const;
  std::vector<i64> integers(const char* name) const;  // Of a list or an int64 array.
  std::vector<float> reals(const char* name) const;   // Of a list or a float32 array.
  const float* borrowed_reals(const char* name) const;

 private:
  void* dictionary_;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  // Does any long set-up that needs no `Arguments`. It runs once, without the interpreter's lock.
  virtual void set_up() {}
  virtual void run() = 0;
};

using KernelFactory = std::shared_ptr<Kernel> (*)(const Arguments&);
bool register_kernel(const char* name, KernelFactory factory);

// `const bool registered = register_kernel<Mine>("mine");` makes `kernel("mine", {...})` work.
template <class Type>
bool register_kernel(const char* name) {
  return register_kernel(name, [](const Arguments& arguments) -> std::shared_ptr<Kernel> {
    return std::make_shared<Type>(arguments);
  });
}

}  // namespace voxwarp
