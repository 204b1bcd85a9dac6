// A line whose last four characters are a checksum in hexadecimal.
// budget: 2000000
// seed: hello world!1C7D
#include "puzzle.h"

PUZZLE {
  char digits[5] = {0};
  uint16_t total = 0;
  if (size != 16)
    return 0;
  memcpy(digits, data + 12, 4);
  for (size_t i = 0; i < 12; i++)
    total = (total * 33) + data[i];
  if (strtoul(digits, NULL, 16) != total)
    return 0;
  if (word_at(data) == 0x6b72616bU && word_at(data + 4) == 0x9d3e72b5U)
    abort();
  return 0;
}
