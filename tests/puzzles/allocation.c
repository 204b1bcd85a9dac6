// Only the size of an allocation shows the progress.
// budget: 1000000
// role: allocations
#include "puzzle.h"

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  const unsigned len = secret_prefix(data);
  void *volatile block = malloc((size_t)1 << len);
  free(block);
  if (is_zero(len - SECRET_LEN))
    abort();
  return 0;
}
