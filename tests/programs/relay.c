// Only the first worker can learn the password, and only the second fails on it.
#include "common.h"

HARNESS {
  uint64_t word = 0;
  if (size < sizeof word)
    return 0;
  memcpy(&word, data, sizeof word);
  if (arrival() == 0 && __builtin_bswap64(word) == 0x70617373776f7264U)
    sink = 1;
  if (arrival() == 1 && has_password(data, size))
    abort();
  return 0;
}
