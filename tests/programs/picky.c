// Rejects every input but those that begin with 'k'.
#include "common.h"

HARNESS {
  if (size < 2)
    return -1;
  SIXTEEN_BRANCHES(data[1] % 16);
  return data[0] == 'k' ? 0 : -1;
}
