// Loads ./early.so as it starts, and ./late.so when an input first asks for it.
#include "common.h"

#include <dlfcn.h>

typedef void consumer(const uint8_t *data, size_t size);

static consumer *load(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  if (!library)
    exit(1);
  return (consumer *)dlsym(library, "consume");
}

static consumer *early;

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  early = load("./early.so");
  return 0;
}

HARNESS {
  if (size > 0)
    (data[0] == 'L' ? load("./late.so") : early)(data + 1, size - 1);
  return 0;
}
