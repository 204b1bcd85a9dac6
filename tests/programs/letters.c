// Each of the letters a to d that the input has takes an edge of its own, once. A record is "R", a length and
// that many bytes; the planted bug is a record with a "!" in it that ends where the input does.
#include "common.h"

UNINSTRUMENTED int has(const uint8_t *data, size_t size, int letter) {
  return memchr(data, letter, size) != NULL;
}

HARNESS {
  if (size >= 2 && data[0] == 'R' && data[1] == size - 2 && has(data + 2, size - 2, '!'))
    abort();
  BRANCH(has(data, size, 'a') * 2, 2);
  BRANCH(has(data, size, 'b') * 3, 3);
  BRANCH(has(data, size, 'c') * 4, 4);
  BRANCH(has(data, size, 'd') * 5, 5);
  return 0;
}
