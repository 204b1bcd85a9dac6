// Only the distance from a failed assertion shows the progress.
// budget: 1000000
// role: limits
#include "puzzle.h"

#include <assert.h>

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  const volatile unsigned len = secret_prefix(data);
  assert(len < SECRET_LEN);
  return 0;
}
