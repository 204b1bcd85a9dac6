#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void consume(const uint8_t *data, size_t size) {
  if (size >= 12 && memcmp(data, "in a library", 12) == 0)
    abort();
}
