// A memcmp with bytes that exist only at run time.
// budget: 300000
#include "puzzle.h"

PUZZLE {
  uint8_t key[16];
  for (volatile size_t i = 0; i < sizeof key; i++)
    key[i] = (uint8_t)(i * i * 37 + 11);
  if (size >= 3 + sizeof key && memcmp(data + 3, key, sizeof key) == 0)
    abort();
  return 0;
}
