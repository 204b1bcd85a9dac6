// A memcmp of bytes that exist only at run time with a masked copy of the input, which hides the operand.
// budget: 300000
#include "puzzle.h"

PUZZLE {
  uint8_t key[24];
  uint8_t copy[sizeof key];
  if (size < 3 + sizeof key)
    return 0;
  for (volatile size_t i = 0; i < sizeof key; i++) {
    key[i] = (uint8_t)(i * i * 37 + 11) | 0xc3;
    copy[i] = data[3 + i] | 0xc3;
  }
  if (memcmp(copy, key, sizeof key) == 0)
    abort();
  return 0;
}
