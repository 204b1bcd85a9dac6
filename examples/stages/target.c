// A planted bug behind a number that no blind mutation would guess.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void parse(const unsigned char *data, size_t size) {
  uint64_t key = 0;
  if (size >= sizeof key)
    memcpy(&key, data, sizeof key);
  if (key == 0x216e656b61726b21U)
    abort();
}
