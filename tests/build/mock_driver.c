// The calls of libcuda that the build makes. MOCK_CUDA is its version, such as 13000, and MOCK_GPUS
// lists architectures. Without a version it acts as a toolkit's stub. Codes are those of cuda.h.
#include <stdlib.h>

enum { SUCCESS, INVALID_VALUE, NOT_INITIALIZED = 3, STUB_LIBRARY = 34, NO_DEVICE = 100 };
static int gpus[16], count;

int cuDriverGetVersion(int* version) {
  if (!getenv("MOCK_CUDA")) return STUB_LIBRARY;
  *version = atoi(getenv("MOCK_CUDA"));
  return SUCCESS;
}

int cuInit(unsigned flags) {
  char* rest = getenv("MOCK_GPUS");
  for (count = 0; rest && *rest && count < 16;) gpus[count++] = strtol(rest, &rest, 10);
  return flags ? INVALID_VALUE : count ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int* answer) {
  *answer = count;
  return count ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return index < count ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetAttribute(int* answer, int attribute, int device) {
  *answer = attribute == 75 ? gpus[device] / 10 : gpus[device] % 10;
  return attribute == 75 || attribute == 76 ? SUCCESS : INVALID_VALUE;
}
