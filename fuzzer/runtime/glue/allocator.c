// Looks for huge allocations in a target that has no sanitizer to do so. `kraken cargo` has the linker send
// the C library's functions here, and otherwise this member of the archive is left out.
#include <stddef.h>

// Both are in src/harness/allocations.rs. The second may end the process.
extern size_t kraken_allocation_limit;
void kraken_check_allocation(size_t len);

void *__real_malloc(size_t len);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t len);
int __real_posix_memalign(void **block, size_t alignment, size_t len);

static inline void check(size_t len) {
  if (len >= kraken_allocation_limit)
    kraken_check_allocation(len);
}

void *__wrap_malloc(size_t len) {
  check(len);
  return __real_malloc(len);
}

void *__wrap_calloc(size_t count, size_t size) {
  check(count * size);
  return __real_calloc(count, size);
}

void *__wrap_realloc(void *block, size_t len) {
  check(len);
  return __real_realloc(block, len);
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t len) {
  check(len);
  return __real_posix_memalign(block, alignment, len);
}
