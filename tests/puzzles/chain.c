// Twenty one-byte steps, which no comparison gives away.
// budget: 7000000
#include "puzzle.h"

// Only coverage can lead the way: the value compared is not the byte in the input.
#define STEP(i)                                                                                              \
  do {                                                                                                       \
    volatile uint8_t scrambled = (uint8_t)(data[i] * 167 + 13);                                              \
    if (scrambled != (uint8_t)((i) * 29 + 5))                                                                \
      return 0;                                                                                              \
  } while (0)
#define FIVE_STEPS(i)                                                                                        \
  STEP(i);                                                                                                   \
  STEP((i) + 1);                                                                                             \
  STEP((i) + 2);                                                                                             \
  STEP((i) + 3);                                                                                             \
  STEP((i) + 4)

PUZZLE {
  if (size < 20)
    return 0;
  FIVE_STEPS(0);
  FIVE_STEPS(5);
  FIVE_STEPS(10);
  FIVE_STEPS(15);
  abort();
}
