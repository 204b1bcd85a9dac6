// One case of a sparse switch.
// budget: 300000
#include "puzzle.h"

PUZZLE {
  static volatile int seen;
  uint32_t tag = 0;
  if (size < 6)
    return 0;
  memcpy(&tag, data + 2, sizeof tag);
  switch (tag) {
  case 0x1badb002:
    seen += 1;
    break;
  case 0x3c9e51d7:
    seen *= 3;
    break;
  case 0x77d1f4a9:
    abort();
  case 0xa5f0c318:
    seen ^= 5;
    break;
  default:
    break;
  }
  return 0;
}
