// Keeps a hash of all the inputs that it has run, in their order, in the file `digest`.
#include "common.h"

UNINSTRUMENTED void record(const uint8_t *data, size_t size) {
  static uint64_t *digest;
  if (!digest) {
    const int file = open("digest", O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *digest) != 0)
      abort();
    digest = mmap(NULL, sizeof *digest, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  for (size_t i = 0; i < size; i++)
    *digest = (*digest ^ data[i]) * 0x100000001b3U;
}

HARNESS {
  record(data, size);
  // An input has one edge for its length and one for its first byte, so the corpus has unequal costs.
  SIXTEEN_BRANCHES(size);
  if (size > 0) {
    SIXTEEN_BRANCHES(data[0] % 16);
  }
  return 0;
}
