// Two values must be equal. Neither is a constant, and neither is in the input.
// budget: 1000000
// role: comparisons
#include "puzzle.h"

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  static volatile uint64_t wanted = 0x9d3e72b50badf00dU;
  uint64_t value = 0;
  memcpy(&value, data, sizeof value);
  const volatile uint64_t scrambled = ((value << 13) | (value >> 51)) ^ 0x5a17c3e98b2d4f61U;
  if (scrambled == wanted)
    abort();
  return 0;
}
