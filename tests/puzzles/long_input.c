// An input must be long, and nothing rewards the way there.
// budget: 1000000
// role: deep
#include "puzzle.h"

PUZZLE {
  if (is_zero((size >> 14) ^ 1))
    abort();
  return 0;
}
