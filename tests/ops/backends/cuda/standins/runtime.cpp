// Stands in for the CUDA runtime: one card, host memory, kernels that do nothing, and a log.
#include <driver_types.h>
#include <vector_types.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace {

constexpr std::size_t kMemory = 16ull << 30;

std::mutex mutex;
std::string calls;
std::size_t largest_allocation = kMemory;
std::map<void*, std::size_t> device_blocks;
thread_local void* configured_stream;

int note(const char* call, const void* stream = nullptr) {
  std::lock_guard lock(mutex);
  calls += call + (" " + std::to_string(reinterpret_cast<std::size_t>(stream))) + "\n";
  return 0;
}

template <class T, class V>
int give(T* to, V value) {
  return *to = T(value), 0;
}

int allocate(const char* call, void** to, std::size_t size) {
  note(call);
  if (size > largest_allocation) return cudaErrorMemoryAllocation;
  return give(to, std::aligned_alloc(256, (size + 255) / 256 * 256));
}

}  // namespace

extern "C" {

// For the tests, and for the generated functions, which only log their names.
int standin_note(const char* call) { return note(call); }
int standin_note_on(const char* call, void* stream) { return note(call, stream); }
void standin_limit_allocations(std::size_t size) { largest_allocation = size; }
std::size_t standin_used_bytes() {
  std::size_t total = 0;
  for (const auto& [address, size] : device_blocks) total += size;
  return total;
}
const char* standin_take_log() {
  static std::string taken;
  taken.clear();
  taken.swap(calls);
  return taken.c_str();
}

int cudaGetDeviceCount(int* count) { return give(count, 1); }
int cudaGetDevice(int* device) { return give(device, 0); }
int cudaDriverGetVersion(int* version) { return give(version, 13000); }
int cudaRuntimeGetVersion(int* version) { return give(version, 13000); }
int cudaMemGetInfo(std::size_t* free, std::size_t* total) { return give(free, *total = kMemory); }
int cudaDeviceGetAttribute(int* value, int, int) { return give(value, 1024); }
int cudaStreamIsCapturing(void*, int* status) { return give(status, 0); }
const char* cudaGetErrorName(int) { return "cudaErrorStandIn"; }
const char* cudaGetErrorString(int code) {
  return code == cudaErrorMemoryAllocation ? "out of memory" : "stand-in error";
}

int cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  std::strcpy(card->name, "Stand-in");
  card->major = 8, card->totalGlobalMem = kMemory, card->multiProcessorCount = 108;
  card->warpSize = 32, card->maxThreadsPerBlock = 1024, card->maxThreadsPerMultiProcessor = 2048;
  card->sharedMemPerBlock = 48 << 10;
  card->sharedMemPerBlockOptin = card->sharedMemPerMultiprocessor = 160 << 10;
  card->maxThreadsDim[0] = card->maxThreadsDim[1] = 1024, card->maxThreadsDim[2] = 64;
  card->maxGridSize[0] = 0x7fffffff, card->maxGridSize[1] = card->maxGridSize[2] = 65535;
  return 0;
}

int cudaMalloc(void** to, std::size_t size) {
  const int status = allocate(__func__, to, size);
  if (!status) device_blocks[*to] = size;
  return status;
}
int cudaMallocHost(void** to, std::size_t size) { return allocate(__func__, to, size); }
int cudaHostAlloc(void** to, std::size_t size, int) { return allocate(__func__, to, size); }
int cudaFree(void* memory) {
  return device_blocks.erase(memory), std::free(memory), note(__func__);
}
int cudaFreeHost(void* memory) { return std::free(memory), note(__func__); }

int cudaMemcpy(void* to, const void* from, std::size_t size, int) {
  return std::memmove(to, from, size), note(__func__);
}
int cudaMemcpyAsync(void* to, const void* from, std::size_t size, int kind, void* stream) {
  std::memmove(to, from, size);
  return note(kind == cudaMemcpyDeviceToDevice ? "cudaMemcpyAsyncOnDevice" : __func__, stream);
}
int cudaMemsetAsync(void*, int, std::size_t, void* stream) { return note(__func__, stream); }

int cudaStreamCreate(void** stream) { return note(__func__), give(stream, 0x900ul); }
int cudaStreamCreateWithFlags(void** stream, int) { return cudaStreamCreate(stream); }
int cudaStreamSynchronize(void* stream) { return note(__func__, stream); }
int cudaLaunchHostFunc(void* stream, void (*call)(void*), void* data) {
  return call(data), note(__func__, stream);
}
int cudaEventCreateWithFlags(void** event, int) { return give(event, 0x910ul); }

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
void __cudaRegisterFatBinaryEnd() {}
int __cudaGetKernel(const void** kernel, const void* function) { return give(kernel, function); }
int __cudaPushCallConfiguration(dim3, dim3, std::size_t, void* stream) {
  return give(&configured_stream, stream);
}
int __cudaPopCallConfiguration(dim3*, dim3*, std::size_t*, void** stream) {
  return give(stream, configured_stream);
}
int cudaLaunchKernel(const void*, dim3, dim3, void**, std::size_t, void* stream) {
  return note("launch", stream);
}
int __cudaLaunchKernel(const void*, dim3, dim3, void**, std::size_t, void* stream) {
  return note("launch", stream);
}

}  // extern "C"
