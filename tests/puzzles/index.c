// Only the room that is left behind an index shows the progress.
// budget: 1000000
// role: limits
#include "puzzle.h"

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  static volatile int slots[SECRET_LEN + 1];
  const unsigned len = secret_prefix(data);
  slots[len] = 1;
  if (is_zero(len - SECRET_LEN))
    abort();
  return 0;
}
