// libafl_targets has a function of this name too, so the runtime's has another until here.
#include <stddef.h>
#include <stdint.h>

size_t kraken_mutate(uint8_t *data, size_t size, size_t max_size);

__attribute__((visibility("default"))) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size) {
  return kraken_mutate(data, size, max_size);
}
