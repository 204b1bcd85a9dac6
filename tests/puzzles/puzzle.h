// A puzzle aborts when it is solved. Its `budget` line gives the executions allowed. It has no seeds but
// those of its `seed` lines, and a `role` line names the role that solves it where the plain one does not.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define PUZZLE int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)

__attribute__((unused)) static inline uint32_t word_at(const uint8_t *data) {
  uint32_t word = 0;
  memcpy(&word, data, sizeof word);
  return word;
}

// Returns 1 for a byte of zero, and otherwise 0. It has no branch, no comparison and no constant table to
// give a hint.
__attribute__((unused)) static inline unsigned is_zero(uint8_t byte) {
  static volatile uint8_t table[256] = {1};
  return table[byte];
}

enum { SECRET_LEN = 8 };

// Returns how many of the first bytes of `data` are those of a secret, with no hint either.
__attribute__((unused)) static inline unsigned secret_prefix(const uint8_t *data) {
  unsigned len = 0;
  unsigned is_prefix = 1;
  for (unsigned i = 0; i < SECRET_LEN; i++) {
    is_prefix &= is_zero(data[i] ^ (uint8_t)(0xa7 + (i * 59)));
    len += is_prefix;
  }
  return len;
}
