// Stands in for cuDNN: every descriptor is accepted, every query finds one engine, nothing runs.
#include <stdint.h>
#include <stdlib.h>

int standin_note(const char* call);
int standin_note_on(const char* call, void* stream);

size_t cudnnGetVersion(void) { return 91000; }
const char* cudnnGetErrorString(void) { return "stand-in error"; }
int cudnnCreate(void** handle) { return *handle = calloc(1, sizeof(void*)), 0; }
int cudnnSetStream(void** handle, void* stream) { return *handle = stream, 0; }
int cudnnGetStream(void** handle, void** stream) { return *stream = *handle, 0; }
int cudnnBackendCreateDescriptor(int kind, void** made) { return *made = malloc(1), 0; }
int cudnnBackendExecute(void** handle) { return standin_note_on("launch", *handle); }

int cudnnBackendGetAttribute(void* descriptor, int name, int type, int64_t wanted, int64_t* count,
                             void* values) {
  enum { kInt64 = 3, kDescriptor = 15, kInt32 = 23, kEngineConfigs = 202 };
  if (count) *count = name == kEngineConfigs || (type == kDescriptor && wanted == 1);
  if (values && type == kInt64 && wanted == 1) *(int64_t*)values = 0;
  if (values && type == kInt32 && wanted == 1) *(int32_t*)values = 0;
  return 0;
}
