// A field of 27 bits that is masked, and does not begin at a byte.
// budget: 400000
#include "puzzle.h"

PUZZLE {
  uint32_t word = 0;
  if (size < 9)
    return 0;
  memcpy(&word, data + 5, sizeof word);
  volatile uint32_t field = ((word ^ 0x6b1d42e7) >> 3) & 0x7ffffff;
  if (field == 0x5e3a9c1)
    abort();
  return 0;
}
