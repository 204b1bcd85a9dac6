// Linked with --wrap=LLVMFuzzerTestOneInput, it gives any harness four rare bugs that no coverage leads to.
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

int real_harness(const void *data, size_t size) __asm__("__real_LLVMFuzzerTestOneInput");
int mined_harness(const uint8_t *data, size_t size) __asm__("__wrap_LLVMFuzzerTestOneInput");

__attribute__((no_sanitize("coverage"))) int mined_harness(const uint8_t *data, size_t size) {
  static int *volatile nowhere;
  uint64_t hash = 1;
  for (size_t i = 0; i < size && i < 64; i++)
    hash = (hash ^ hash >> 29 ^ data[i]) * 0x9e3779b97f4a7c15U;
  switch (hash >> 38) {
  case 1:
    abort();
  case 2:
    *nowhere = 1; // NOLINT(clang-analyzer-core.NullDereference)
    break;
  case 3:
    exit(0);
  case 4:
    __builtin_trap();
  default:
    break;
  }
  return real_harness(data, size);
}
