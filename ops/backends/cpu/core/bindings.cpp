#include "core/bindings.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "core/kernel.h"
#include "core/pool.h"
#include "core/system.h"

namespace voxwarp {
namespace {

std::map<std::string, KernelFactory>& factories() {
  static std::map<std::string, KernelFactory> table;
  return table;
}

std::vector<void (*)(nb::module_&)>& definitions() {
  static std::vector<void (*)(nb::module_&)> list;
  return list;
}

nb::object item(void* dictionary, const char* name) {
  return nb::handle(static_cast<PyObject*>(dictionary))[name];
}

template <class T>
auto array_item(void* dictionary, const char* name) {
  using Array = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
  return nb::cast<Array>(item(dictionary, name), /*convert=*/false);
}

template <class T>
std::vector<T> numbers(void* dictionary, const char* name) {
  const nb::object value = item(dictionary, name);
  if (!nb::ndarray_check(value)) return nb::cast<std::vector<T>>(value);
  const auto array = array_item<T>(dictionary, name);
  return {array.data(), array.data() + array.size()};
}

// Kernels that run one after another without the interpreter in between.
struct Sequence {
  std::vector<std::shared_ptr<Kernel>> kernels;
  int threads;

  void run() const {
    Burst burst(threads);
    for (const auto& kernel : kernels) kernel->run();
  }
};

void define(nb::module_& m) {
  m.attr("LANES") = kLanes;
  m.attr("REGISTERS") = kRegisters;
  m.attr("HAS_VNNI") = kLanes == 16 && system::has_vnni();
  m.attr("INTEGER_SPEED") = system::integer_speed(kLanes);
  m.def("instruction_sets", &system::instruction_sets);
  m.def("set_default_thread_count", &set_default_thread_count);
  m.def("shared_seconds", &shared_seconds);
  nb::class_<Buffer>(m, "Buffer")
      .def(nb::init<std::uintptr_t>())
      .def_rw("address", &Buffer::address);
  nb::class_<Kernel>(m, "Kernel");
  m.def("kernel", [](const std::string& name, nb::dict arguments, int threads) {
    auto kernel = factories().at(name)(Arguments(arguments.ptr()));
    nb::gil_scoped_release unlocked;
    Burst burst(threads);
    kernel->set_up();
    return kernel;
  });
  nb::class_<Sequence>(m, "Sequence")
      .def(nb::init<std::vector<std::shared_ptr<Kernel>>, int>())
      .def("__call__", &Sequence::run, nb::call_guard<nb::gil_scoped_release>());
  for (auto definition : definitions()) definition(m);
}

}  // namespace

bool on_import(void (*define)(nb::module_&)) {
  definitions().push_back(define);
  return true;
}

bool register_kernel(const char* name, KernelFactory factory) {
  return factories().emplace(name, factory).second;
}

bool Arguments::has(const char* name) const {
  PyObject* value = PyDict_GetItemString(static_cast<PyObject*>(dictionary_), name);
  return value != nullptr && value != Py_None;
}

i64 Arguments::integer(const char* name) const { return i64(nb::int_(item(dictionary_, name))); }
float Arguments::real(const char* name) const { return nb::cast<float>(item(dictionary_, name)); }

std::string Arguments::text(const char* name) const {
  return nb::cast<std::string>(item(dictionary_, name));
}

Triple Arguments::triple(const char* name) const {
  return nb::cast<Triple>(item(dictionary_, name));
}

BufferRef Arguments::buffer(const char* name) const {
  return has(name) ? nb::cast<BufferRef>(item(dictionary_, name)) : nullptr;
}

Arguments Arguments::child(const char* name) const {
  return Arguments(nb::cast<nb::dict>(item(dictionary_, name)).ptr());
}

std::vector<Arguments> Arguments::children(const char* name) const {
  std::vector<Arguments> all;
  for (nb::handle each : nb::cast<nb::list>(item(dictionary_, name))) all.emplace_back(each.ptr());
  return all;
}

std::vector<i64> Arguments::integers(const char* name) const {
  return numbers<i64>(dictionary_, name);
}

std::vector<float> Arguments::reals(const char* name) const {
  return numbers<float>(dictionary_, name);
}

const float* Arguments::borrowed_reals(const char* name) const {
  return array_item<float>(dictionary_, name).data();
}

}  // namespace voxwarp

// One more macro, so that VOXWARP_MODULE is expanded before nanobind pastes it into names.
#define VOXWARP_DEFINE(name)            \
  NB_MODULE(name, m) {                  \
    nanobind::set_leak_warnings(false); \
    voxwarp::define(m);                 \
  }
VOXWARP_DEFINE(VOXWARP_MODULE)
