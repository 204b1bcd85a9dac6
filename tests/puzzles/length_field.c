// A length field that must match a long payload, with a marker after that.
// budget: 500000
#include "puzzle.h"

PUZZLE {
  uint32_t length = 0;
  uint32_t marker = 0;
  if (size < 8)
    return 0;
  memcpy(&length, data, sizeof length);
  if (length != size - 8 || length < 300)
    return 0;
  memcpy(&marker, data + 4 + length, sizeof marker);
  if (marker == 0x9d3e72b5U)
    abort();
  return 0;
}
