// A value is computed from bytes that are too far apart for one plain search.
// budget: 1000000
// role: thorough
#include "puzzle.h"

PUZZLE {
  if (size != 700)
    return 0;
  const volatile uint32_t value =
      (data[9] * 3) + (data[230] * 701) + (data[450] * 170003) + (data[670] * 4000037U);
  if (value == (77 * 3) + (140 * 701) + (17 * 170003) + (201 * 4000037U))
    abort();
  return 0;
}
