// A digest of 16 bytes, which `memcmp` checks.
// budget: 2000000
#include "puzzle.h"

PUZZLE {
  uint64_t digest[2] = {1, 2};
  if (size != 28)
    return 0;
  for (size_t i = 16; i < size; i++) {
    digest[0] = (digest[0] ^ data[i]) * 0x9e3779b97f4a7c15U;
    digest[1] += digest[0] >> 7;
  }
  if (memcmp(data, digest, sizeof digest) != 0)
    return 0;
  if (word_at(data + 16) == 0x6b72616bU && word_at(data + 20) == 0x9d3e72b5U)
    abort();
  return 0;
}
