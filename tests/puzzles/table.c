// Only the entries that are read from a constant table show the progress.
// budget: 1000000
// role: tables
#include "puzzle.h"

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  static const uint8_t actions[SECRET_LEN + 1] = {3, 1, 4, 1, 5, 9, 2, 6, 0};
  if (is_zero(actions[secret_prefix(data)]))
    abort();
  return 0;
}
