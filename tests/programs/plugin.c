// Leaves a file named REACHED after four steps, which only coverage can lead through.
#include "common.h"

#ifndef REACHED
#define REACHED "reached"
#endif

UNINSTRUMENTED int fits(uint8_t byte, int step) {
  volatile uint8_t scrambled = (uint8_t)((byte * 167) + 13);
  return scrambled == (uint8_t)((step * 29) + 5);
}

#define STEP(i) (size > (i) && fits(data[i], i))

void consume(const uint8_t *data, size_t size) {
  if (STEP(0) && STEP(1) && STEP(2) && STEP(3))
    close(creat(REACHED, 0600));
}
