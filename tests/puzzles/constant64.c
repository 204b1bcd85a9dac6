// A 64-bit constant, deep in an input that must first be long enough.
// budget: 300000
#include "puzzle.h"

PUZZLE {
  uint64_t value = 0;
  if (size < 1000)
    return 0;
  memcpy(&value, data + 613, sizeof value);
  if (value == 0x8e3f1b97d04c65a2U)
    abort();
  return 0;
}
