// A big-endian 32-bit constant at an odd offset.
// budget: 300000
#include "puzzle.h"

PUZZLE {
  uint32_t value = 0;
  if (size < 11)
    return 0;
  memcpy(&value, data + 7, sizeof value);
  if (__builtin_bswap32(value) == 0xc4a1d20bU)
    abort();
  return 0;
}
