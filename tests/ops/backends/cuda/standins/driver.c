// Stands in for the driver's card queries. STANDIN_* variables describe other machines.
#include <stdlib.h>
#include <string.h>

static int setting(const char* name, int otherwise) {
  return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int cuInit(void) { return setting("STANDIN_STATUS", 0); }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDriverGetVersion(int* version) { return *version = setting("STANDIN_DRIVER", 13000), 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "Stand-in"), 0; }
int cuGetErrorString(int status, const char** text) { return *text = "stand-in error", 0; }
int cuDeviceGetAttribute(int* value, int attribute) {
  return *value = attribute == 75 ? setting("STANDIN_MAJOR", 8) : 0, 0;
}
