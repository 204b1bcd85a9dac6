// Linked with --wrap=LLVMFuzzerTestOneInput, it makes any harness sleep, so that two cores can host 16
// workers.
#include <stddef.h>
#include <unistd.h>

int real_harness(const void *data, size_t size) __asm__("__real_LLVMFuzzerTestOneInput");
int slowed_harness(const void *data, size_t size) __asm__("__wrap_LLVMFuzzerTestOneInput");

int slowed_harness(const void *data, size_t size) {
  usleep(1000);
  return real_harness(data, size);
}
