// Magic bytes, compared one by one.
// budget: 300000
#include "puzzle.h"

PUZZLE {
  if (size >= 6 && data[0] == 'K' && data[1] == 'R' && data[2] == 0x8a && data[3] == 'K' && data[5] == 0xe7)
    abort();
  return 0;
}
