// A state machine that takes 24 commands in a row. Its progress shows only in how often one edge is taken.
// budget: 1000000
#include "puzzle.h"

PUZZLE {
  static const uint8_t commands[] = {9, 2, 14, 7, 7,  0, 11, 4, 13, 1, 6, 15,
                                     3, 8, 12, 5, 10, 2, 2,  9, 14, 0, 6, 11};
  size_t state = 0;
  for (size_t i = 0; i < size; i++) {
    if (data[i] % 16 != commands[state]) {
      volatile size_t start = 0;
      state = start;
    } else if (++state == sizeof commands) {
      abort();
    }
  }
  return 0;
}
