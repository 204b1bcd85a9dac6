// A puzzle aborts when it is solved. Its `budget` line gives the executions allowed. It has no seeds but
// those of its `seed` lines, and an `options` line has further options for `kraken fuzz`.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define PUZZLE int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)

__attribute__((unused)) static inline uint32_t word_at(const uint8_t *data) {
  uint32_t word = 0;
  memcpy(&word, data, sizeof word);
  return word;
}
